package ripieno

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"unicode/utf8"

	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/host"
)

// The most that the server takes in one call.
const filePieceBytes = 1 << 20

// A File stands for a file in an input or an output. [Files.Put] gives one.
type File struct {
	ID        string `json:"$file"`
	Name      string `json:"name"`
	Size      int64  `json:"size"`
	MediaType string `json:"media_type"`
}

// Files stores and fetches files a piece at a time, so memory stays flat. It comes from
// [Context.Files] or [Client.Files], and is safe for concurrent use.
type Files struct{ host host.Files }

// Files returns the files of the attempt's task.
func (c *Context) Files() *Files { return &Files{c.scope.host} }

// Files returns the files of the tasks that the key may read. One that it puts belongs to each task
// that is given it, and is deleted after an hour if none is.
func (c *Client) Files() *Files { return &Files{clientFiles{c}} }

// A FileOption configures [Files.Put] or [Files.PutPath].
type FileOption func(*fileSettings)

type fileSettings struct{ mediaType string }

// WithMediaType sets a file's media type, which otherwise comes from its name's extension.
func WithMediaType(mediaType string) FileOption {
	return func(s *fileSettings) { s.mediaType = mediaType }
}

// Put stores all that is left of content. The same content, name and media type again give the same
// File.
func (f *Files) Put(ctx context.Context, name string, content io.Reader, options ...FileOption) (File, error) {
	var settings fileSettings
	for _, option := range options {
		option(&settings)
	}
	if !utf8.ValidString(name) || !utf8.ValidString(settings.mediaType) {
		return File{}, fmt.Errorf("ripieno: the name or the media type of the file %q is not valid UTF-8", name)
	}
	var (
		piece  bytes.Buffer
		upload string
		offset uint64
	)
	hash := sha256.New()
	for {
		piece.Reset()
		_, err := piece.ReadFrom(io.LimitReader(content, filePieceBytes))
		request := &pb.WriteFileRequest{
			UploadId: upload, Offset: offset, Data: piece.Bytes(), Last: piece.Len() < filePieceBytes,
			Name: name, MediaType: settings.mediaType,
		}
		hash.Write(request.Data)
		if request.Last {
			request.Sha256 = hex.EncodeToString(hash.Sum(nil))
		} else if err == nil && offset == 0 {
			err = lookAhead(content, request)
		}
		if err != nil {
			return File{}, fmt.Errorf("ripieno: reading the file %q: %w", name, err)
		}
		response, err := f.host.WriteFile(ctx, request)
		if err != nil {
			return File{}, err
		}
		if stored := response.File; stored != nil {
			return fileFrom(stored), nil
		}
		upload, offset = response.UploadId, offset+uint64(piece.Len())
	}
}

// lookAhead has the first request describe the whole content, if that can be read twice. The server may
// have it already, as when a handler runs again, and then needs no more.
func lookAhead(content io.Reader, first *pb.WriteFileRequest) error {
	seeker, ok := content.(io.Seeker)
	if !ok {
		return nil
	}
	position, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil // A pipe.
	}
	hash := sha256.New()
	size, err := io.Copy(hash, io.MultiReader(bytes.NewReader(first.Data), content))
	if err != nil {
		return err
	}
	first.Sha256, first.Size = hex.EncodeToString(hash.Sum(nil)), uint64(size)
	_, err = seeker.Seek(position, io.SeekStart)
	return err
}

// PutPath stores the content at a path, named by the path's last part.
func (f *Files) PutPath(ctx context.Context, path string, options ...FileOption) (File, error) {
	content, err := os.Open(path)
	if err != nil {
		return File{}, err
	}
	defer content.Close()
	return f.Put(ctx, filepath.Base(path), content, options...)
}

// Open returns a reader that fetches only what is read, for as long as ctx lasts. Of file it needs
// only the ID. The reader is not safe for concurrent use.
func (f *Files) Open(ctx context.Context, file File) (io.ReadSeekCloser, error) {
	r := &fileReader{ctx: ctx, host: f.host, id: wireText(file.ID)}
	if err := r.fetch(); err != nil {
		return nil, err
	}
	return r, nil
}

// Read returns a file's whole content.
func (f *Files) Read(ctx context.Context, file File) ([]byte, error) {
	content, err := f.Open(ctx, file)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return io.ReadAll(content)
}

// Save writes a file's content to a path. If it fails, the path stays as it was.
func (f *Files) Save(ctx context.Context, file File, path string) error {
	content, err := f.Open(ctx, file)
	if err != nil {
		return err
	}
	defer content.Close()
	partial := filepath.Join(filepath.Dir(path), ".ripieno-"+rand.Text()+".part")
	target, err := os.OpenFile(partial, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	defer os.Remove(partial)
	_, err = io.Copy(target, content)
	if err = errors.Join(err, target.Close()); err != nil {
		return err
	}
	return os.Rename(partial, path)
}

func fileFrom(f *pb.File) File {
	return File{ID: f.Id, Name: f.Name, Size: int64(f.Size), MediaType: f.MediaType}
}

type fileReader struct {
	ctx            context.Context
	host           host.Files
	id             string
	size, position int64
	// The last piece that was fetched, and its offset.
	piece  []byte
	start  int64
	closed bool
}

func (r *fileReader) fetch() error {
	response, err := r.host.ReadFile(r.ctx, &pb.ReadFileRequest{FileId: r.id, Offset: uint64(r.position)})
	if err != nil {
		return err
	}
	r.size, r.start, r.piece = int64(response.GetFile().GetSize()), r.position, response.Data
	return nil
}

func (r *fileReader) Read(into []byte) (int, error) {
	if r.closed {
		return 0, fs.ErrClosed
	}
	if r.position >= r.size {
		return 0, io.EOF
	}
	if r.position < r.start || r.position >= r.start+int64(len(r.piece)) {
		if err := r.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(into, r.piece[r.position-r.start:])
	r.position += int64(n)
	return n, nil
}

func (r *fileReader) Seek(offset int64, whence int) (int64, error) {
	switch whence {
	case io.SeekCurrent:
		offset += r.position
	case io.SeekEnd:
		offset += r.size
	}
	if offset < 0 {
		return 0, fmt.Errorf("ripieno: cannot seek to %d, which is before the file's start", offset)
	}
	r.position = offset
	return offset, nil
}

func (r *fileReader) Close() error {
	r.closed, r.piece = true, nil
	return nil
}

func (r remote) WriteFile(ctx context.Context, request *pb.WriteFileRequest) (*pb.WriteFileResponse, error) {
	return insist(ctx, r, pb.NewFileServiceClient, pb.FileServiceClient.WriteFile, request)
}

func (r remote) ReadFile(ctx context.Context, request *pb.ReadFileRequest) (*pb.ReadFileResponse, error) {
	return insist(ctx, r, pb.NewFileServiceClient, pb.FileServiceClient.ReadFile, request)
}

// clientFiles reaches files with a client's key.
type clientFiles struct{ client *Client }

func (c clientFiles) WriteFile(ctx context.Context, request *pb.WriteFileRequest) (*pb.WriteFileResponse, error) {
	return unaryOf(ctx, c.client, pb.NewFileServiceClient, pb.FileServiceClient.WriteFile, request, nil)
}

func (c clientFiles) ReadFile(ctx context.Context, request *pb.ReadFileRequest) (*pb.ReadFileResponse, error) {
	return unaryOf(ctx, c.client, pb.NewFileServiceClient, pb.FileServiceClient.ReadFile, request, nil)
}
