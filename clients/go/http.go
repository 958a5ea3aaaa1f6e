package ripieno

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

// HTTPClient returns a client for OpenAI's and Anthropic's Go libraries, which can be made once and
// shared by all handlers:
//
//	var models = openai.NewClient(option.WithHTTPClient(ripieno.HTTPClient()))
//
// It sends each request to the server, whatever its host, as a call of the attempt whose context the
// request has. The call is charged and recorded as one of [Context.Chat] is. A request with any other
// context is refused.
func HTTPClient() *http.Client {
	return &http.Client{
		Transport: modelTransport{},
		// The server sends no redirects, so one from a proxy is better seen than followed.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

type modelTransport struct{}

func (modelTransport) RoundTrip(given *http.Request) (response *http.Response, err error) {
	var body []byte
	if given.Body != nil {
		defer given.Body.Close()
		if body, err = io.ReadAll(given.Body); err != nil {
			return nil, err
		}
	}
	at := positionOf(given.Context())
	if at == nil {
		return nil, errors.New("ripieno: HTTPClient works only in a handler; give the request the handler's context")
	}
	request := given.Clone(given.Context())
	request.URL, request.Host = &url.URL{Path: modelRoute(given.URL.Path), RawQuery: given.URL.RawQuery}, ""
	request.ContentLength = int64(len(body))
	request.GetBody = func() (io.ReadCloser, error) {
		if len(body) == 0 {
			return http.NoBody, nil
		}
		return io.NopCloser(bytes.NewReader(body)), nil
	}
	request.Body, _ = request.GetBody()
	if request.Header == nil {
		request.Header = http.Header{}
	}
	// The library may have found a provider's own key in the environment.
	for _, name := range []string{"Authorization", "X-Api-Key", "Api-Key"} {
		request.Header.Del(name)
	}

	claimed := at.claim("model", request.URL.Path, string(body))
	request.Header.Set("Ripieno-Occurrence", fmt.Sprint(claimed.place.GetOccurrence()))
	if scope := claimed.place.Scope; scope != "" {
		request.Header.Set("Ripieno-Scope", scope)
	}
	if key := claimed.place.Key; key != "" {
		request.Header.Set("Ripieno-Key", percentEncode(key))
	}
	if response, err = at.scope.host.RoundTrip(request); err != nil {
		claimed.giveBackIf(err)
		return nil, err
	}
	response.Request = given
	if response.StatusCode != http.StatusOK {
		claimed.giveBackIf(errors.New(response.Status))
	} else {
		response.Body = &watchedBody{ReadCloser: response.Body, ended: claimed.giveBackIf}
	}
	return response, nil
}

// modelRoute finds the server's route in a path, which begins with that of the library's base URL.
func modelRoute(path string) string {
	if i := strings.LastIndex(path, "/v1/"); i >= 0 {
		return path[i:]
	}
	return "/v1/" + strings.TrimPrefix(path, "/")
}

// RoundTrip takes a request whose URL has no host yet. It goes from node to node as other calls do.
func (r remote) RoundTrip(request *http.Request) (response *http.Response, err error) {
	end, err := r.begin(request.Context(), working)
	if err != nil {
		return nil, err
	}
	n := r.worker.nodes
	ctx, hangUp := context.WithCancel(request.Context())
	context.AfterFunc(ctx, end)
	err = n.call(ctx, func(t *try) (err error) {
		response, err = r.sendHTTP(ctx, t.link, request)
		return err
	})
	if err != nil {
		hangUp()
		return nil, r.explain(err)
	}
	response.Body = &watchedBody{ReadCloser: response.Body, ended: func(error) { hangUp() }}
	return response, nil
}

func (r remote) sendHTTP(ctx context.Context, l *link, request *http.Request) (*http.Response, error) {
	// The worker's stream notices a frozen node and closes the link, which this request does not use.
	ctx, hangUp := context.WithCancel(ctx)
	unanswered, answered := context.WithCancel(ctx)
	defer answered()
	go func() {
		for state := l.GetState(); state != connectivity.Shutdown; state = l.GetState() {
			if !l.WaitForStateChange(unanswered, state) {
				return
			}
		}
		if unanswered.Err() == nil {
			hangUp()
		}
	}()

	node := r.worker.nodes.addresses[l.index]
	sent := request.Clone(ctx)
	sent.URL.Scheme, sent.URL.Host, _ = strings.Cut(node.String(), "://")
	sent.Body, _ = request.GetBody()
	sent.Header.Set("Authorization", "Bearer "+r.key)
	response, err := r.worker.nodes.http.RoundTrip(sent)
	if err != nil {
		hangUp()
		return nil, status.Error(codes.Unavailable, err.Error())
	}
	return response, nil
}

// A watchedBody calls ended once: with the error that broke it off, or else nil. A library may close a
// stream at its last event, so a close before the end is not taken for a break.
type watchedBody struct {
	io.ReadCloser
	once  sync.Once
	ended func(error)
}

func (b *watchedBody) Read(into []byte) (int, error) {
	count, err := b.ReadCloser.Read(into)
	if err == io.EOF {
		b.once.Do(func() { b.ended(nil) })
	} else if err != nil {
		b.once.Do(func() { b.ended(err) })
	}
	return count, err
}

func (b *watchedBody) Close() error {
	b.once.Do(func() { b.ended(nil) })
	return b.ReadCloser.Close()
}
