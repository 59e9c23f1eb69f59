package ctl

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/ration-limiter/ration/internal/access"
	"github.com/ration-limiter/ration/internal/access/credential"
	"github.com/ration-limiter/ration/internal/leader/admin"
	"github.com/ration-limiter/ration/internal/leader/rulestore"
)

const (
	// dialTimeout is short so that a dead replica soon gives way to the next.
	dialTimeout = 3 * time.Second
	maxResponse = 256 << 20
)

// connection is the flags that say how to reach a replica, and the client made from them.
type connection struct {
	Server     []string      `default:"127.0.0.1:7401" placeholder:"URL" help:"The HTTP address of a replica, or several to try in turn. The default is ${default}."`
	Token      string        `help:"Bearer token. Prefer --token-file or the variable, which other users cannot see."`
	TokenFile  string        `placeholder:"FILE" predictor:"file" help:"File that holds the token."`
	CAFile     string        `name:"ca-file" placeholder:"FILE" predictor:"file" help:"CA that verifies the server."`
	CertFile   string        `placeholder:"FILE" predictor:"file" help:"Client certificate, for a server that asks for one."`
	KeyFile    string        `placeholder:"FILE" predictor:"file" help:"Key of that certificate."`
	ServerName string        `placeholder:"NAME" help:"Name to expect in the server's certificate."`
	Insecure   bool          `help:"Allow sending the token to another host without TLS."`
	Timeout    time.Duration `default:"1m" help:"Longest wait for an answer."`

	client *http.Client
	token  *credential.Token
	scheme string
}

type request struct {
	method, path string
	query        url.Values
	body         []byte
	expected     rulestore.Version
}

func get(path string, query url.Values) request {
	return request{method: http.MethodGet, path: path, query: query}
}

func withJSON(r request, body any) (request, error) {
	var err error
	r.body, err = json.Marshal(body)
	return r, err
}

func rulePath(name string) string { return "/v1/rules/" + url.PathEscape(name) }

func (c *connection) prepare() error {
	if c.client != nil {
		return nil
	}
	config, err := credential.TLSFiles{CA: c.CAFile, Cert: c.CertFile, Key: c.KeyFile, ServerName: c.ServerName}.Config()
	if err != nil {
		return exitError{exitInvalid, err}
	}
	if c.token, err = credential.NewToken(c.Token, c.TokenFile); err != nil {
		return exitError{exitInvalid, err}
	}
	if c.scheme = "http"; config != nil {
		c.scheme = "https"
	}
	c.client = &http.Client{
		Timeout: c.Timeout,
		Transport: &http.Transport{
			Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DialContext: (&net.Dialer{Timeout: dialTimeout}).DialContext,
		},
		// The API never redirects, and the token must not go where a stranger says.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}

// send tries each server until one takes the connection. Once one has, the
// request may have had its effect, so it is not sent again.
func (c *connection) send(ctx context.Context, r request) (*http.Response, error) {
	if err := c.prepare(); err != nil {
		return nil, err
	}
	failures := []error{errors.New("cannot reach a replica")}
	for _, server := range c.Server {
		outgoing, err := c.build(ctx, strings.TrimSpace(server), r)
		if err != nil {
			return nil, err
		}
		response, err := c.client.Do(outgoing)
		if err == nil {
			return response, nil
		}
		if _, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
			return nil, exitWith(exitDenied, "%w\nGive the server's CA as --ca-file, and its name as --server-name if that differs.", err)
		}
		failures = append(failures, err)
		if failure, ok := errors.AsType[*net.OpError](err); !ok || failure.Op != "dial" {
			break
		}
	}
	return nil, exitWith(exitUnavailable, "%w\nSet --server or RATION_SERVER to a leader's --http address.", errors.Join(failures...))
}

func (c *connection) build(ctx context.Context, server string, r request) (*http.Request, error) {
	if !strings.Contains(server, "://") {
		server = c.scheme + "://" + server
	}
	outgoing, err := http.NewRequestWithContext(ctx, r.method, strings.TrimSuffix(server, "/")+r.path, bytes.NewReader(r.body))
	if err != nil {
		return nil, exitWith(exitInvalid, "--server: %w", err)
	}
	outgoing.URL.RawQuery = r.query.Encode()
	if r.expected != rulestore.Absent {
		outgoing.Header.Set("If-Match", `"`+string(r.expected)+`"`)
	}
	if token := c.token.Value(); token != "" {
		local := access.Loopback(net.JoinHostPort(outgoing.URL.Hostname(), "0"))
		if outgoing.URL.Scheme != "https" && !local && !c.Insecure {
			return nil, exitWith(exitInvalid, "the token would go to %s in the clear: use https:// and --ca-file, or give --insecure", outgoing.URL.Host)
		}
		outgoing.Header.Set("Authorization", "Bearer "+token)
	}
	return outgoing, nil
}

// fetch returns the body of an answer, or the server's refusal as an error.
func (s *session) fetch(r request) ([]byte, error) {
	response, err := s.api.send(s.ctx, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxResponse))
	if err != nil {
		return nil, exitWith(exitUnavailable, "read the answer: %w", err)
	}
	refusedCheck := response.StatusCode == http.StatusTooManyRequests && r.path == checkPath
	if response.StatusCode != http.StatusOK && !refusedCheck {
		return nil, refusal(response, body)
	}
	if response.Header.Get(admin.StaleHeader) != "" {
		fmt.Fprintln(s.errOut, "warning: etcd did not answer in time; these are the last rules that the replica read")
	}
	return body, nil
}

func call[T any](s *session, r request) (T, error) {
	var answer T
	body, err := s.fetch(r)
	if err != nil {
		return answer, err
	}
	if err := json.Unmarshal(body, &answer); err != nil {
		return answer, fmt.Errorf("the answer is not Ration's: check that --server is a leader's --http address: %w", err)
	}
	return answer, nil
}

func refusal(response *http.Response, body []byte) error {
	var failure admin.Failure
	if json.Unmarshal(body, &failure) != nil || failure.Error == "" {
		firstLine, _, _ := strings.Cut(string(body[:min(len(body), 200)]), "\n")
		return exitWith(exitUnavailable, "%s answered %s\nCheck that --server is a leader's --http address; with TLS, give --ca-file.",
			response.Request.URL.Host, cmp.Or(firstLine, response.Status))
	}
	code, advice := exitFailed, ""
	switch response.StatusCode {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge:
		code = exitInvalid
	case http.StatusUnauthorized:
		code, advice = exitDenied, "\nGive a token with --token-file or RATION_TOKEN."
	case http.StatusForbidden:
		code = exitDenied
	case http.StatusNotFound:
		code, advice = exitNotFound, "\nSee what there is with `rationctl rules list`, `override list` or `rules history`."
	case http.StatusConflict, http.StatusPreconditionFailed:
		code = exitConflict
	case http.StatusServiceUnavailable:
		code = exitUnavailable
	}
	return exitWith(code, "%s%s", failure.Error, advice)
}
