// Package mutant builds the product with one piece of its source changed, through
// an overlay, so that the product needs no hooks.
package mutant

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Change replaces one piece of a file, whose path is from the module's root.
type Change struct {
	Name, File, From, To string
}

// Overlay writes the changed file into dir, and returns the value for go's -overlay flag.
func (c Change) Overlay(root, dir string) (string, error) {
	original, err := filepath.Abs(filepath.Join(root, c.File))
	if err != nil {
		return "", err
	}
	source, err := os.ReadFile(original)
	if err != nil {
		return "", err
	}
	if count := strings.Count(string(source), c.From); count != 1 {
		return "", fmt.Errorf("%s: %s has %q %d times, not once", c.Name, c.File, c.From, count)
	}
	changed, overlay := filepath.Join(dir, "mutant.go"), filepath.Join(dir, "overlay.json")
	replacements, err := json.Marshal(map[string]map[string]string{"Replace": {original: changed}})
	if err != nil {
		return "", err
	}
	return overlay, errors.Join(
		os.WriteFile(changed, []byte(strings.Replace(string(source), c.From, c.To, 1)), 0o600),
		os.WriteFile(overlay, replacements, 0o600),
	)
}
