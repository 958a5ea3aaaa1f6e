package ripieno

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"
)

const (
	defaultServer      = "127.0.0.1:7717"
	defaultRetryWindow = 30 * time.Second
	defaultGrace       = 30 * time.Second
)

// An Option configures a [Worker] or a [Client].
type Option func(*settings)

type settings struct {
	servers     string
	key         string
	tls         *tls.Config
	retryWindow time.Duration
	grace       time.Duration
	logger      *slog.Logger
	workerName  string
}

// WithServer names the server in place of RIPIENO_SERVER. An address is "host:port" or a URL,
// "https://" for TLS. Several, as arguments or separated by commas, are nodes to fail over between.
func WithServer(addresses ...string) Option {
	return func(s *settings) { s.servers = strings.Join(addresses, ",") }
}

// WithKey gives the key in place of RIPIENO_KEY.
func WithKey(key string) Option {
	return func(s *settings) { s.key = key }
}

// WithTLSConfig applies to "https://" addresses, in place of RIPIENO_TLS_CA, RIPIENO_TLS_CERT and
// RIPIENO_TLS_KEY.
func WithTLSConfig(config *tls.Config) Option {
	return func(s *settings) { s.tls = config }
}

// WithRetryWindow sets how long a call, or a draining worker, keeps trying while the server is out of
// reach or overloaded. The default is 30 s. Each address is tried once however short it is.
func WithRetryWindow(window time.Duration) Option {
	return func(s *settings) { s.retryWindow = window }
}

// WithGrace sets how long a draining worker lets steps, model calls and handlers go on. Then it hands
// their attempts back, which uses no retry. It is also how long the steps of a handler that has failed
// get to finish. The default is 30 s.
func WithGrace(grace time.Duration) Option {
	return func(s *settings) { s.grace = grace }
}

// WithLogger sets where a worker reports its connections. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	return func(s *settings) { s.logger = logger }
}

// WithWorkerName sets the name under which a worker is listed. The default is "host:pid".
func WithWorkerName(name string) Option {
	return func(s *settings) { s.workerName = name }
}

func newSettings(options []Option) settings {
	s := settings{
		servers:     os.Getenv("RIPIENO_SERVER"),
		key:         os.Getenv("RIPIENO_KEY"),
		retryWindow: defaultRetryWindow,
		grace:       defaultGrace,
	}
	for _, option := range options {
		option(&s)
	}
	s.servers = cmp.Or(s.servers, defaultServer)
	s.logger = cmp.Or(s.logger, slog.Default())
	return s
}

func (s *settings) checkKey() error {
	if strings.ContainsFunc(s.key, func(r rune) bool { return r < ' ' || r > '~' }) {
		return errors.New("ripieno: the key has a character that is not printable ASCII, such as a line break")
	}
	return nil
}

func (s *settings) tlsConfig() (*tls.Config, error) {
	if s.tls != nil {
		return s.tls, nil
	}
	config := &tls.Config{}
	if path := os.Getenv("RIPIENO_TLS_CA"); path != "" {
		authorities, err := os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("ripieno: RIPIENO_TLS_CA: %w", err)
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(authorities) {
			return nil, fmt.Errorf("ripieno: RIPIENO_TLS_CA: %s holds no PEM certificate", path)
		}
	}
	cert, key := os.Getenv("RIPIENO_TLS_CERT"), os.Getenv("RIPIENO_TLS_KEY")
	if (cert == "") != (key == "") {
		return nil, errors.New("ripieno: set both RIPIENO_TLS_CERT and RIPIENO_TLS_KEY, or neither")
	}
	if cert != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("ripieno: RIPIENO_TLS_CERT and RIPIENO_TLS_KEY: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
