package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"strings"
)

// load returns the importable packages that match the patterns, as the
// compiler sees them, and the path of their module.
func load(root string, patterns []string) (packages []*types.Package, module string, err error) {
	var stderr bytes.Buffer
	cmd := exec.Command("go", append([]string{"list", "-export", "-deps", "-json=ImportPath,Name,Export,DepOnly,Module"}, patterns...)...)
	cmd.Dir, cmd.Stderr = root, &stderr
	listing, err := cmd.Output()
	if err != nil {
		return nil, "", fmt.Errorf("go list: %w\n%s", err, &stderr)
	}

	exports := map[string]string{}
	imports := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	for decoder := json.NewDecoder(bytes.NewReader(listing)); decoder.More(); {
		var p struct {
			ImportPath, Name, Export string
			DepOnly                  bool
			Module                   struct{ Path string }
		}
		if err := decoder.Decode(&p); err != nil {
			return nil, "", err
		}
		exports[p.ImportPath] = p.Export
		if p.DepOnly || p.Export == "" || p.Name == "main" || isInternal(p.ImportPath) {
			continue
		}
		loaded, err := imports.Import(p.ImportPath)
		if err != nil {
			return nil, "", err
		}
		packages, module = append(packages, loaded), p.Module.Path
	}
	if len(packages) == 0 {
		return nil, "", errors.New("the patterns match no public package")
	}
	return packages, module, nil
}

func isInternal(path string) bool { return strings.Contains(path+"/", "/internal/") }
