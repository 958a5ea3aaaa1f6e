package ripieno

import (
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

var (
	textExtensions  = []string{".txt", ".text", ".md", ".markdown"}
	linesExtensions = []string{".jsonl", ".ndjson"}
)

// Imported says what [Memory.Import] did with one key.
type Imported struct {
	Key     string
	Version int64
	// Unchanged is true if the key had this text already, and so got no new version.
	Unchanged bool
}

type document struct{ key, text, place string }

// Import stores text, Markdown and JSON Lines files, and folders of them, as "ripieno memory import" does.
// A file's key is prefix and then its name, or its path inside the folder. Each line of JSON Lines has "key" and
// "text". The files must be UTF-8, and all are read before any is stored.
func (m *Memory) Import(ctx context.Context, prefix string, paths ...string) ([]Imported, error) {
	documents, err := readDocuments(paths)
	if err != nil {
		return nil, fmt.Errorf("ripieno: %w", err)
	}
	var imported []Imported
	for _, d := range documents {
		written, err := m.put(ctx, prefix+d.key, d.text, IfChanged())
		if err != nil {
			return imported, fmt.Errorf("%s: %w", d.place, err)
		}
		imported = append(imported, Imported{Key: prefix + d.key, Version: written.Version, Unchanged: written.Unchanged})
	}
	return imported, nil
}

func readDocuments(paths []string) ([]document, error) {
	var documents []document
	places := map[string]string{}
	for _, path := range paths {
		folder, names, err := filesAt(path)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			found, err := documentsIn(filepath.Join(folder, name), name)
			if err != nil {
				return nil, err
			}
			for _, d := range found {
				if other, ok := places[d.key]; ok && other != d.place {
					return nil, fmt.Errorf("%s and %s both have the key %q", other, d.place, d.key)
				}
				places[d.key] = d.place
			}
			documents = append(documents, found...)
		}
	}
	return documents, nil
}

// filesAt leaves out a folder's hidden files, other kinds of file, and links to folders.
func filesAt(path string) (folder string, names []string, err error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return filepath.Dir(path), []string{filepath.Base(path)}, err
	}
	err = fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == ".":
			return err
		case strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
			return fs.SkipDir
		case !strings.HasPrefix(entry.Name(), ".") && (hasExtension(name, textExtensions) || hasExtension(name, linesExtensions)):
			if info, err := os.Stat(filepath.Join(path, name)); err == nil && info.Mode().IsRegular() {
				names = append(names, name)
			}
		}
		return nil
	})
	if err == nil && names == nil {
		err = fmt.Errorf("%s has no .txt, .md or .jsonl file", path)
	}
	return path, names, err
}

func hasExtension(name string, extensions []string) bool {
	return slices.Contains(extensions, strings.ToLower(filepath.Ext(name)))
}

func documentsIn(file, key string) ([]document, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	if !utf8.Valid(data) || slices.Contains(data, 0) {
		return nil, fmt.Errorf("%s is not UTF-8 text; convert it, or save it in that encoding", file)
	}
	text := strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(data), "\ufeff"))
	if !hasExtension(file, linesExtensions) {
		return []document{{key, text, file}}, nil
	}
	var documents []document
	for index, line := range strings.Split(text, "\n") {
		if strings.TrimSpace(line) == "" {
			continue
		}
		place := fmt.Sprintf("%s:%d", file, index+1)
		var record struct{ Key, Text *string }
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			return nil, fmt.Errorf(`%s is not JSON with the strings "key" and "text": %w`, place, err)
		}
		if record.Key == nil || record.Text == nil {
			return nil, fmt.Errorf(`%s needs the strings "key" and "text"`, place)
		}
		documents = append(documents, document{*record.Key, *record.Text, place})
	}
	return documents, nil
}
