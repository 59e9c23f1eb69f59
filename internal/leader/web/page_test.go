package web_test

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/ration-limiter/ration/agent"
	"github.com/ration-limiter/ration/internal/leader"
	"github.com/ration-limiter/ration/internal/testkit/agenttest"
	"github.com/ration-limiter/ration/internal/testkit/leadertest"
)

// Text that would break out of an element, an attribute, a path or a query.
const (
	markupRule = `team/<img src=x onerror="document.title=1">?#%2F&é`
	markupKey  = `"'><script>document.title=2</script>&key=+ #`
	markupHost = `</title><marquee>host`
)

func ruleFile(name, limit string) string {
	return fmt.Sprintf("rules:\n  - name: %q\n    limit: %s\n", name, limit)
}

// api calls the admin API as another operator would.
func api(t *testing.T, r *leadertest.Replica, method, path, body string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), method, r.URL+"/v1/"+path, strings.NewReader(body))
	require.NoError(t, err)
	response, err := r.Client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return response.StatusCode, string(text)
}

// overload offers a key about 2,000 tokens a second until the test ends.
func overload(t *testing.T, limiter *agent.Limiter, key string) {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		for tick := time.Tick(5 * time.Millisecond); t.Context().Err() == nil; <-tick {
			_, _ = limiter.AllowN(t.Context(), key, 10) // the page shows what came of it
		}
	})
}

func TestAThrottledKeyIsFoundExplainedAndFixed(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, ruleFile(markupRule, "200/s"))
	standby := r.Add()
	standby.AwaitMetric("ration_leader_replicas", 2)
	p := openPage(t, standby.URL)
	for _, name := range []string{markupHost, "web-2"} {
		overload(t, agenttest.Connect(t, r.Address, agent.WithName(name)).Limiter(markupRule), markupKey)
	}

	p.shows("#live-rules", markupRule)
	p.shows("#top", markupKey)
	p.shows("#key-title", markupRule+" / "+markupKey+"Throttled")
	p.shows("#key-why", "200/s, from the rule itself, set in the rules file")
	p.shows("#hosts", markupHost)
	p.shows("#shares-legend", "web-2")
	for _, shape := range []string{"#usage-chart .area.refused", "#usage-chart .area.admitted", "#shares-chart .area.host-1"} {
		p.await("((box) => box.width > 0 && box.height > 0)(document.querySelector(%s).getBBox())", shape)
	}

	p.focus("#top a")
	p.await("window.drawn = document.querySelector('#top').innerHTML")
	p.await("window.drawn !== document.querySelector('#top').innerHTML && document.activeElement.matches('#top a')")

	p.press("#override")
	p.shows("#override-title", markupKey)
	p.enter("#override-limit", "fast\r")
	p.shows("#override-error", "fast")
	p.enter("#override-limit", "90000/s\r")
	p.shows("#key-why", "90000/s, from an override of this key, set through the API, until")

	p.enter("#key-input", "other\r")
	p.shows("#key-title", "otherWithin its limit")
	p.press("#tab-fleet")
	p.shows("#agents", markupHost)
	p.shows("#replicas", r.Address+"Leader")
	p.shows("#replicas", standby.Address+"Standby")
	p.holdsNoInjection()

	r.Stop()
	p.shows("#replicas", standby.Address+"Leader")
	r.SetRules("rules: [{name: '<marquee>', limit: fast}]")
	p.shows("#notices", "<marquee>")
	p.holdsNoInjection()
	standby.Stop()
	p.shows("#notices", "does not answer")
}

func TestTheEditorValidatesAndNeverOverwrites(t *testing.T) {
	t.Parallel()
	r := leadertest.Start(t, ruleFile("owned", "1/s"))
	stored := func() string {
		_, text := api(t, r, http.MethodGet, "export?rule="+url.QueryEscape(markupRule), "")
		return text
	}
	storeTheirs := func(limit string) {
		status, text := api(t, r, http.MethodPost, "apply", ruleFile(markupRule, limit))
		require.Equal(t, http.StatusOK, status, text)
	}
	p := openPage(t, r.URL+"/#rules?rule=owned")
	p.shows("#rule-source", "rules file")
	p.await("document.querySelector('#text').readOnly && document.querySelector('#delete').disabled")

	p.enter("#new-name", markupRule+"\r")
	p.shows("#verdict", "Saving adds the rule")
	p.paste(ruleFile(markupRule, "<marquee>"))
	p.shows("#verdict", "line 3")
	p.await("document.querySelector('#save').disabled")
	p.press("#verdict button")
	p.await("getSelection().toString() === %s", "    limit: <marquee>")
	p.holdsNoInjection()
	p.paste(ruleFile(markupRule, "10/s") + "    overrides: [{key: old, limit: 1/s, expires: 2001-01-01T00:00:00Z}]\n")
	p.shows("#verdict", `override "old" expired`)
	p.press("#save")
	p.shows("#verdict", "Saved as revision")
	p.shows("#verdict", `override "old" expired`)
	p.shows("#rule-names", markupRule)
	assert.Contains(t, stored(), "10/s")

	// Their change lands between the check and the save.
	p.paste(ruleFile(markupRule, "20/s"))
	p.shows("#verdict", "10/s -> 20/s")
	storeTheirs("30/s")
	p.press("#save")
	p.shows("#theirs", "30/s")
	assert.Contains(t, stored(), "30/s")
	p.press("#keep-mine")
	p.shows("#verdict", "30/s -> 20/s")
	p.press("#save")
	p.shows("#history", "30/s -> 20/s")
	assert.Contains(t, stored(), "20/s")

	// It lands while the draft waits behind another view.
	p.paste(ruleFile(markupRule, "40/s"))
	p.shows("#verdict", "20/s -> 40/s")
	p.press("#tab-fleet")
	p.hides("#editor")
	storeTheirs("50/s")
	p.press("#tab-rules")
	p.shows("#text", "40/s")
	p.press("#take-theirs")
	p.shows("#text", "50/s")
	p.holdsNoInjection()

	p.await("window.confirm = () => true")
	p.press("#delete")
	p.shows("#no-editor", "Choose a rule")
	status, _ := api(t, r, http.MethodGet, "rules/"+url.PathEscape(markupRule), "")
	assert.Equal(t, http.StatusNotFound, status)
}

func TestATokenIsAskedForAndDecidesWhatIsShown(t *testing.T) {
	t.Parallel()
	tokens := filepath.Join(t.TempDir(), "tokens")
	const others = "app use use-token-0123456789\nshop read read-token-0123456789 shop/\n"
	require.NoError(t, os.WriteFile(tokens, []byte(others+"ops admin admin-token-0123456789\n"), 0o600))
	cluster := leadertest.NewCluster(t, "rules: [{name: shop/api, limit: 1/s}, {name: billing, limit: 1/s}]")
	p := openPage(t, cluster.Add(func(c *leader.Config) { c.Access.Tokens = tokens }).URL)

	p.enter("#token", "wrong-token-0123456789\r")
	p.shows("#token-error", "does not accept")
	p.enter("#token", "use-token-0123456789\r")
	p.shows("#token-error", "may not read")
	p.enter("#token", " read-token-0123456789 \r")
	p.shows("#key-title", "shop/api")
	p.await("!document.body.innerText.includes('billing') && !location.href.includes('token')")
	p.hides("#override")

	p.press("#theme")
	p.await("localStorage.length === 1")
	p.do(chromedp.Reload())
	p.shows("#sign-out", "shop (read)")
	p.await("getComputedStyle(document.body).colorScheme === 'dark'")

	p.press("#sign-out")
	p.enter("#token", "admin-token-0123456789\r")
	p.shows("#live-rules", "billing")
	p.shows("#override", "Override")

	require.NoError(t, os.WriteFile(tokens, []byte(others), 0o600))
	p.shows("#token-error", "does not accept")
}
