package ripieno

import (
	"context"
	"crypto/tls"
	"errors"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

const (
	// A frozen node's kernel still accepts connections. This is short enough for a worker to try it
	// and yet reach another node in the 5 s that it has to return.
	connectTimeout = 3 * time.Second
	// Fixed, because grpc-go sizes a dynamic window with HTTP/2 pings, which proxies police.
	flowWindowBytes    = 4 << 20
	maxIdleConnections = 64
)

var (
	errClosed = errors.New("ripieno: the connection has been closed")
	errSilent = status.Error(codes.Unavailable, "the node has stopped answering")
)

// nodes holds the connections to a server, and knows which of its addresses to use now.
type nodes struct {
	addresses   []address
	tls         *tls.Config
	retryWindow time.Duration
	// For the routes that are not gRPC.
	http *http.Transport

	mu      sync.Mutex
	current int
	links   []*link // by address; nil until needed
	retired map[*link]struct{}
	closed  bool
}

// A link is one connection to one node. Whoever acquires it must release it.
type link struct {
	*grpc.ClientConn
	index int
	users int
}

func newNodes(s *settings) (*nodes, error) {
	addresses, err := parseAddresses(s.servers)
	if err != nil {
		return nil, err
	}
	if err := s.checkKey(); err != nil {
		return nil, err
	}
	n := &nodes{
		addresses:   addresses,
		retryWindow: s.retryWindow,
		links:       make([]*link, len(addresses)),
		retired:     map[*link]struct{}{},
	}
	if slices.ContainsFunc(addresses, func(a address) bool { return a.secure }) {
		if n.tls, err = s.tlsConfig(); err != nil {
			return nil, err
		}
	} else if s.tls != nil {
		return nil, errors.New(`ripieno: WithTLSConfig needs an address that starts with "https://"`)
	}
	n.http = &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     n.tls.Clone(),
		TLSHandshakeTimeout: connectTimeout,
		MaxIdleConnsPerHost: maxIdleConnections,
		IdleConnTimeout:     time.Minute,
	}
	return n, nil
}

func (n *nodes) acquire() (*link, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed {
		return nil, errClosed
	}
	if n.links[n.current] == nil {
		conn, err := n.dial(n.addresses[n.current])
		if err != nil {
			return nil, err
		}
		n.links[n.current] = &link{ClientConn: conn, index: n.current}
	}
	l := n.links[n.current]
	l.users++
	return l, nil
}

func (n *nodes) dial(a address) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if a.secure {
		transport = credentials.NewTLS(n.tls)
	}
	version := new(versionCheck)
	// passthrough looks the name up on every dial, where the dns resolver keeps an answer for 30 s.
	return grpc.NewClient("passthrough:///"+a.hostPort,
		grpc.WithTransportCredentials(transport),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.DefaultConfig, MinConnectTimeout: connectTimeout}),
		grpc.WithStaticStreamWindowSize(flowWindowBytes),
		grpc.WithStaticConnWindowSize(flowWindowBytes),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32), grpc.ForceCodecV2(codec{})),
		grpc.WithDisableRetry(),
		grpc.WithUnaryInterceptor(version.beforeCall),
		grpc.WithStreamInterceptor(version.beforeStream),
	)
}

// release ends one use of a link, whose outcome was err. If the node was at fault, later calls go to
// the next one.
func (n *nodes) release(l *link, err error) {
	failed := nodeFailed(err)
	silent := errors.Is(err, errSilent)
	// A fresh link dials at once, where this one would first sit out grpc-go's own backoff.
	retire := silent || (failed && l.GetState() == connectivity.TransientFailure)

	n.mu.Lock()
	l.users--
	if failed && n.current == l.index {
		n.current = (n.current + 1) % len(n.addresses)
	}
	if retire && n.links[l.index] == l {
		n.links[l.index] = nil
		n.retired[l] = struct{}{}
	}
	// A node that is shutting down refuses new calls but finishes old ones, so those may end by
	// themselves. On a silent node they never would.
	_, retired := n.retired[l]
	hangUp := retired && (silent || l.users == 0)
	if hangUp {
		delete(n.retired, l)
	}
	n.mu.Unlock()

	if hangUp {
		l.Close()
	}
}

// prefer sends later calls to the node of l.
func (n *nodes) prefer(l *link) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.current = l.index
}

func (n *nodes) currentAddress() address {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.addresses[n.current]
}

func (n *nodes) close() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.closed = true
	n.http.CloseIdleConnections()
	for _, l := range n.links {
		if l != nil {
			l.Close()
		}
	}
	for l := range n.retired {
		l.Close()
	}
}

func authorized(ctx context.Context, key string) context.Context {
	if key == "" {
		return ctx
	}
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+key)
}
