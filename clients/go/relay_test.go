package ripieno_test

import (
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
)

// A relay is another address of a server, on a network that a test can break.
type relay struct {
	address string
	// While these are set, connections stay open and what they carry is lost.
	dropRequests, dropReplies atomic.Bool

	mu     sync.Mutex
	target string
	conns  []net.Conn
}

func startRelay(t testing.TB, target string) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	r := &relay{address: listener.Addr().String(), target: target}
	t.Cleanup(func() {
		listener.Close()
		r.redirect("")
	})
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.join(conn)
		}
	}()
	return r
}

func (r *relay) join(client net.Conn) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.target == "" {
		client.Close()
		return
	}
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		client.Close()
		return
	}
	r.conns = append(r.conns, client, server)
	go carry(server, client, &r.dropRequests)
	go carry(client, server, &r.dropReplies)
}

func carry(to, from net.Conn, drop *atomic.Bool) {
	io.Copy(lossyWriter{to, drop}, from)
	if !drop.Load() {
		to.Close()
	}
}

type lossyWriter struct {
	to   io.Writer
	drop *atomic.Bool
}

func (w lossyWriter) Write(data []byte) (int, error) {
	if w.drop.Load() {
		return len(data), nil
	}
	return w.to.Write(data)
}

// redirect closes the open connections and sends new ones to target, or nowhere if that is "".
func (r *relay) redirect(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, conn := range r.conns {
		conn.Close()
	}
	r.target, r.conns = target, nil
}

func (r *relay) freeze() {
	r.dropRequests.Store(true)
	r.dropReplies.Store(true)
}

// deadAddress refuses connections. It stays bound, so that nothing else can come to listen there.
func deadAddress(t testing.TB) string {
	socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	check(t, err)
	t.Cleanup(func() { syscall.Close(socket) })
	check(t, syscall.Bind(socket, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}))
	bound, err := syscall.Getsockname(socket)
	check(t, err)
	return fmt.Sprintf("127.0.0.1:%d", bound.(*syscall.SockaddrInet4).Port)
}
