package ripienotest

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"mime"
	"path"
	"strings"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

// A fileStore keeps a Fake's files in memory. Its maps are by the upload's id and by the file's.
type fileStore struct {
	uploads map[string][]byte
	files   map[string]*pb.ReadFileResponse
}

func (s standIn) WriteFile(ctx context.Context, r *pb.WriteFileRequest) (*pb.WriteFileResponse, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name := cmp.Or(r.Name, "file")
	if strings.ContainsAny(name, `/\`) || name == "." || name == ".." {
		return nil, &ripieno.Error{Code: "invalid_argument", Message: fmt.Sprintf("%q cannot name a file", name)}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.store.files == nil {
		s.store = fileStore{map[string][]byte{}, map[string]*pb.ReadFileResponse{}}
	}
	upload := cmp.Or(r.UploadId, rand.Text())
	content := append(s.store.uploads[upload], r.Data...)
	if !r.Last {
		s.store.uploads[upload] = content
		return &pb.WriteFileResponse{UploadId: upload}, nil
	}
	delete(s.store.uploads, upload)
	guess, _, _ := strings.Cut(mime.TypeByExtension(path.Ext(name)), ";")
	file := &pb.File{
		Name:      name,
		Size:      uint64(len(content)),
		MediaType: cmp.Or(r.MediaType, guess, "application/octet-stream"),
		Sha256:    fmt.Sprintf("%x", sha256.Sum256(content)),
	}
	file.Id = fmt.Sprintf("file_%.16x", sha256.Sum256(fmt.Appendf(nil, "%q%q%s", name, file.MediaType, file.Sha256)))
	s.store.files[file.Id] = &pb.ReadFileResponse{File: file, Data: content}
	return &pb.WriteFileResponse{File: file}, nil
}

func (s standIn) ReadFile(ctx context.Context, r *pb.ReadFileRequest) (*pb.ReadFileResponse, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	whole := s.store.files[r.FileId]
	if whole == nil {
		return nil, &ripieno.Error{Code: "not_found", Message: fmt.Sprintf("there is no file %q; make one with Files().Put", r.FileId)}
	}
	return &pb.ReadFileResponse{File: whole.File, Data: whole.Data[r.Offset:]}, ctx.Err()
}
