package rules_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/rules"
)

const nestedRule = `  - name: rN
    limit: 10/s
    overrides:
      - {key: a, limit: 1/s}
      - key: b
        limit: 2/s
      - {key: c, limit: 3/s}
    envoy:
      domain: dN
      descriptor:
        - key: user
    shadow: true
`

func TestASlipOfIndentationNamesItsLine(t *testing.T) {
	text := "rules:\n"
	for i := range 5 {
		text += strings.ReplaceAll(nestedRule, "N", fmt.Sprint(i))
	}
	lines := strings.Split(strings.TrimSpace(text), "\n")
	for i := 1; i < len(lines); i++ {
		content := strings.TrimLeft(lines[i], " ")
		indent := len(lines[i]) - len(content)
		for _, spaces := range []int{indent - 2, indent - 1, indent + 1, indent + 2} {
			slipped := slices.Clone(lines)
			slipped[i] = strings.Repeat(" ", spaces) + content
			_, err := rules.Parse([]byte(strings.Join(slipped, "\n")))
			if err == nil {
				continue // YAML leaves some freedom
			}
			mistake, _ := errors.AsType[*rules.Error](err)
			if mistake.Line != i+1 || !strings.Contains(mistake.Cause, "indentation") {
				t.Errorf("line %d as %q: %v", i+1, slipped[i], err)
			}
		}
	}
}

func TestOtherSlipsNameTheirLineAndTheLikelyCause(t *testing.T) {
	const before, after = "rules:\n  - name: a\n    limit: 1/s\n  - name: b\n", "\n  - name: c\n    limit: 1/s\n"
	for slip, want := range map[string]string{
		"\tlimit: 1/s":                           "not tabs",
		"    limit:\u00a01/s":                    "no-break space",
		"    limit 1/s":                          "a space after the colon",
		"    limit:1/s":                          "a space after the colon",
		`    limit: "1/s`:                        "quote that opens here is not closed",
		"    limit: a: b":                        "quote a value",
		"    overrides: [{key: k} {key: l}]":     "a comma",
		"    overrides: [{key: *k}]":             "quote a pattern",
		"    overrides: [{key: k, limit: 1/s}]]": "after a closing quote or bracket",
		"    limit: 1/s # caf\xe9":               "UTF-8",
		"    limit: 1/s # \x01":                  "control characters",
	} {
		_, err := rules.Parse([]byte(before + slip + after))
		require.Error(t, err, slip)
		assert.Regexp(t, "^line 5: .*"+want, err.Error(), slip)
	}
}
