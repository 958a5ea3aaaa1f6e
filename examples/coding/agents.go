package coding

import (
	"archive/tar"
	"go/parser"
	"go/token"
	"io"
	"strings"

	"ripieno"
)

func Register(w *ripieno.Worker) { ripieno.Register(w, "syntax-checker", checkSyntax) }

// checkSyntax streams a tar archive, and lists the first syntax error of each Go file in it.
func checkSyntax(ctx *ripieno.Context, project ripieno.File) (problems []string, err error) {
	stream, err := ctx.Files().Open(ctx, project)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	for archive := tar.NewReader(stream); ; {
		member, err := archive.Next()
		if err == io.EOF {
			return problems, nil
		} else if err != nil {
			return nil, err
		}
		if member.Typeflag != tar.TypeReg || !strings.HasSuffix(member.Name, ".go") {
			continue
		}
		source, err := io.ReadAll(archive)
		if err != nil {
			return nil, err
		}
		if _, err := parser.ParseFile(token.NewFileSet(), member.Name, source, 0); err != nil {
			problems = append(problems, err.Error())
		}
	}
}
