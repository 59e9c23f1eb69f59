package access

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"

	"github.com/ration-limiter/ration/internal/access/credential"
)

// minTokenLength keeps out tokens short enough to guess.
const minTokenLength = 16

// tokenTable is keyed by digest, so that a look-up's time says nothing about
// any token.
type tokenTable map[[sha256.Size]byte]Identity

// parseTokens reads lines of "NAME ROLE TOKEN [PREFIX...]". Its errors quote
// nothing from the file, because any misplaced word may be a token.
func parseTokens(text string) (tokenTable, error) {
	table := tokenTable{}
	for i, line := range strings.Split(text, "\n") {
		words := uncommented(strings.Fields(line))
		if len(words) == 0 {
			continue
		}
		if err := table.add(words); err != nil {
			return nil, fmt.Errorf("line %d: %w", i+1, err)
		}
	}
	if len(table) == 0 {
		return nil, errors.New("no tokens: write one NAME ROLE TOKEN [PREFIX...] on each line")
	}
	return table, nil
}

func uncommented(words []string) []string {
	for i, word := range words {
		if strings.HasPrefix(word, "#") {
			return words[:i]
		}
	}
	return words
}

func (t tokenTable) add(words []string) error {
	if len(words) < 3 {
		return errors.New("expected NAME ROLE TOKEN [PREFIX...]")
	}
	id, token := Identity{Name: words[0], Prefixes: words[3:]}, words[2]
	for role := Use; role <= Admin; role++ {
		if strings.EqualFold(words[1], role.String()) {
			id.Role = role
		}
	}
	digest := sha256.Sum256([]byte(token))
	_, repeated := t[digest]
	switch {
	case id.Role == Public:
		return errors.New("the second word must be use, read or admin")
	case len(token) < minTokenLength || !credential.Printable(token):
		return fmt.Errorf("a token needs at least %d printable ASCII characters", minTokenLength)
	case repeated:
		return errors.New("the same token is on an earlier line")
	case strings.ContainsAny(strings.Join(id.Prefixes, ""), "*,"):
		return errors.New("prefixes are plain text separated by spaces, with no * or comma")
	}
	t[digest] = id
	return nil
}

func (t tokenTable) lookup(authorization string) (Identity, bool) {
	scheme, token, _ := strings.Cut(authorization, " ")
	id, known := t[sha256.Sum256([]byte(strings.TrimSpace(token)))]
	return id, known && strings.EqualFold(scheme, "Bearer")
}
