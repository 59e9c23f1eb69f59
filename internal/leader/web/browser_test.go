package web_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const patience = 30 * time.Second

// page is a tab of a real browser.
type page struct {
	t   *testing.T
	ctx context.Context
}

// openPage fails its test on any exception or breach of the content security policy.
func openPage(t *testing.T, url string) page {
	t.Helper()
	chromium, err := exec.LookPath("chromium")
	if err != nil {
		t.Skip("the browser tests need chromium on PATH; on Debian: apt-get install chromium")
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.WindowSize(1400, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		// Chromium does not start as root with its sandbox.
		chromedp.Flag("no-sandbox", os.Geteuid() == 0),
	)
	ctx, stopBrowser := chromedp.NewExecAllocator(context.Background(), options...)
	ctx, closeTab := chromedp.NewContext(ctx)
	console := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for message, err := range console {
			// The browser logs every refusal by the API, which the page expects.
			if err == nil && !strings.HasPrefix(message.Text, "Failed to load resource") {
				assert.NotContains(t, []chromedp.ConsoleType{"error", chromedp.ConsoleException}, message.Type, message.Text)
			}
		}
	})
	t.Cleanup(func() {
		closeTab()
		stopBrowser()
		listening.Wait()
	})
	p := page{t, ctx}
	p.do(chromedp.Navigate(url))
	return p
}

func (p page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, patience)
	defer cancel()
	require.NoError(p.t, chromedp.Do(ctx, actions...))
}

// await waits for a JavaScript expression to be true. Each %s is a quoted argument.
func (p page) await(format string, arguments ...string) {
	p.t.Helper()
	quoted := make([]any, len(arguments))
	for i, argument := range arguments {
		text, err := json.Marshal(argument)
		require.NoError(p.t, err)
		quoted[i] = text
	}
	expression := fmt.Sprintf(format, quoted...)
	holds := func() bool {
		holds, err := chromedp.Run(p.ctx, chromedp.Evaluate[bool]("Boolean("+expression+")"))
		return err == nil && holds
	}
	if !assert.Eventually(p.t, holds, patience, 25*time.Millisecond, expression) {
		text, _ := chromedp.Run(p.ctx, chromedp.Evaluate[string]("document.body.innerText"))
		p.t.Fatalf("the page says:\n%s", text)
	}
}

func (p page) shows(selector, text string) {
	p.t.Helper()
	p.await("[...document.querySelectorAll(%s)].some((e) => e.checkVisibility() && (e.value || e.textContent).includes(%s))", selector, text)
}

func (p page) hides(selector string) {
	p.t.Helper()
	p.await("!document.querySelector(%s).checkVisibility()", selector)
}

// focus waits until the element can take the focus, as it must for a keyboard.
func (p page) focus(selector string) {
	p.t.Helper()
	p.await("((e) => (e.focus(), e.select?.(), document.activeElement === e))(document.querySelector(%s))", selector)
}

// press works a button or a link with the Enter key.
func (p page) press(selector string) {
	p.t.Helper()
	p.enter(selector, "\r")
}

// enter types over what a field holds.
func (p page) enter(selector, keys string) {
	p.t.Helper()
	p.focus(selector)
	p.do(chromedp.KeyEvent(keys))
}

// paste replaces the editor's text.
func (p page) paste(text string) {
	p.t.Helper()
	p.focus("#text")
	p.await("document.execCommand('insertText', false, %s)", text)
}

// holdsNoInjection checks that none of the tests' markup became an element.
func (p page) holdsNoInjection() {
	p.t.Helper()
	p.await("!document.querySelector('main img, main script, dialog img, dialog script, marquee') && document.title === 'Ration'")
}
