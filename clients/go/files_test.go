package ripieno_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"testing/iotest"

	"ripieno"
	"ripieno/ripienotest"
)

func noise(size int) []byte {
	content := make([]byte, size)
	rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func dropHeader(ctx *ripieno.Context, file ripieno.File) (ripieno.File, error) {
	content, err := ctx.Files().Open(ctx, file)
	if err != nil {
		return ripieno.File{}, err
	}
	defer content.Close()
	if _, err := content.Seek(5, io.SeekStart); err != nil {
		return ripieno.File{}, err
	}
	return ctx.Files().Put(ctx, "body", content, ripieno.WithMediaType("x/y"))
}

func TestAFilePassesThroughAHandlerThatRunsTwice(t *testing.T) {
	t.Parallel()
	firstTry := make(chan ripieno.File, 1)
	client := serveAgent(t, "", func(ctx *ripieno.Context, file ripieno.File) (ripieno.File, error) {
		body, err := dropHeader(ctx, file)
		if err == nil && ctx.Attempt() == 1 {
			firstTry <- body
			err = errors.New("once more")
		}
		return body, err
	})
	ctx, content, path := bounded(t), noise(2<<20+5), filepath.Join(t.TempDir(), "图.png")
	check(t, os.WriteFile(path, content, 0o600))

	sent, err := client.Files().PutPath(ctx, path)
	check(t, err)
	body := run[ripieno.File](t, client, oneStep(), sent)

	equal(t, sent, ripieno.File{ID: sent.ID, Name: "图.png", Size: 2<<20 + 5, MediaType: "image/png"})
	equal(t, body, ripieno.File{ID: receive(t, firstTry).ID, Name: "body", Size: 2 << 20, MediaType: "x/y"})
	check(t, client.Files().Save(ctx, body, path))
	failsWith(t, client.Files().Save(ctx, ripieno.File{ID: "absent"}, path), "not_found")
	saved, err := os.ReadFile(path)
	check(t, err)
	equal(t, bytes.Equal(saved, content[5:]), true)
}

func TestAnyReaderCanBePutAndAnOpenFileBehavesAsOne(t *testing.T) {
	t.Parallel()
	files, ctx, content := newClient(t, startServer(t, "").address).Files(), bounded(t), noise(1<<20+9)

	file, err := files.Put(ctx, "a", iotest.HalfReader(bytes.NewReader(content)))
	check(t, err)
	opened, err := files.Open(ctx, file)
	check(t, err)
	check(t, iotest.TestReader(opened, content))

	_, err = files.Put(ctx, "a", io.MultiReader(bytes.NewReader(content), iotest.ErrReader(io.ErrUnexpectedEOF)))
	equal(t, errors.Is(err, io.ErrUnexpectedEOF), true)
	_, err = files.Put(ctx, "a/b", bytes.NewReader(nil))
	failsWith(t, err, "invalid_argument", "cannot name a file")
}

func TestAFakeKeepsFilesInMemory(t *testing.T) {
	t.Parallel()
	ctx, content := new(ripienotest.Fake).Context(t), noise(1<<20+9)
	input, err := ctx.Files().Put(ctx, "whole", bytes.NewReader(content))
	check(t, err)

	output, err := dropHeader(ctx, input)
	check(t, err)

	body, err := ctx.Files().Read(ctx, output)
	check(t, err)
	equal(t, bytes.Equal(body, content[5:]), true)
	_, err = ctx.Files().Read(ctx, ripieno.File{ID: "absent"})
	failsWith(t, err, "not_found")
}
