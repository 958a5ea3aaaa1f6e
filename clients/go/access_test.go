package ripieno_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/metadata"

	"ripieno"
	pb "ripieno/gen/ripieno/v1"
)

const adminKey = "an-admin-key-that-is-only-for-these-tests"

func TestKeysAdmitAWorkerAndAClientUntilRevoked(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	s := startServer(t, config, "RIPIENO_ADMIN_KEY="+adminKey)
	keys := pb.NewKeyServiceClient(s.conn())
	asAdmin := metadata.AppendToOutgoingContext(bounded(t), "authorization", "Bearer "+adminKey)
	create := func(name string, role pb.Role, agents ...string) ripieno.Option {
		created, err := keys.CreateKey(asAdmin, &pb.CreateKeyRequest{Name: name, Role: role, Agents: agents})
		check(t, err)
		return ripieno.WithKey(created.Secret)
	}
	workerKey, clientKey := create("hands", pb.Role_ROLE_WORKER, "agent"), create("app", pb.Role_ROLE_CLIENT)

	failsWith(t, newClient(t, s.address).Run(bounded(t), echoPlan, nil, nil), "unauthenticated")
	failsWith(t, newClient(t, s.address, workerKey).Run(bounded(t), echoPlan, nil, nil), "permission_denied")
	stranger := newWorker(t, s.address, workerKey)
	ripieno.Register(stranger, "another", count)
	failsWith(t, stranger.Run(bounded(t)), "permission_denied", "another")

	w := newWorker(t, s.address, workerKey)
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (*ripieno.Reply, error) { return ctx.Chat("small", hello) })
	_, ended := runWorker(t, w)
	task := submit(t, newClient(t, s.address, clientKey), oneStep(), nil)
	equal(t, result[ripieno.Reply](t, task).Text, "你好")
	equal(t, events(t, task)[0].Actor, "app")

	_, err := keys.RevokeKey(asAdmin, &pb.RevokeKeyRequest{Name: "hands"})
	check(t, err)
	failsWith(t, receive(t, ended), "unauthenticated")
}

// A certificate is a key pair, with its PEM files.
type certificate struct {
	tls.Certificate
	certFile, keyFile string
}

// issue makes a certificate for loopback, or with no issuer an authority.
func issue(t *testing.T, issuer *certificate) *certificate {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	check(t, err)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: rand.Text()},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		IsCA:        issuer == nil, BasicConstraintsValid: true,
	}
	parent, signer := template, any(key)
	if issuer != nil {
		parent, signer = issuer.Leaf, issuer.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	check(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	check(t, err)

	dir := t.TempDir()
	c := &certificate{certFile: filepath.Join(dir, "cert.pem"), keyFile: filepath.Join(dir, "key.pem")}
	check(t, os.WriteFile(c.certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	check(t, os.WriteFile(c.keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	c.Certificate, err = tls.LoadX509KeyPair(c.certFile, c.keyFile)
	check(t, err)
	return c
}

func trusting(authority *certificate, own ...tls.Certificate) ripieno.Option {
	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}
	config.RootCAs.AddCert(authority.Leaf)
	return ripieno.WithTLSConfig(config)
}

func TestTLSChecksTheServersCertificate(t *testing.T) {
	t.Parallel()
	authority := issue(t, nil)
	own := issue(t, authority)
	s := startServer(t, fmt.Sprintf("[server]\ntls = { cert = %q, key = %q }", own.certFile, own.keyFile))

	equal(t, run[int](t, newClient(t, "https://"+s.address, trusting(authority)), echoPlan, 1), 1)
	doubter := newClient(t, "https://"+s.address, trusting(issue(t, nil)), ripieno.WithRetryWindow(0))
	failsWith(t, doubter.Run(bounded(t), echoPlan, 1, nil), "unavailable", "unknown authority")
	_, err := ripieno.NewClient(ripieno.WithServer(s.address), trusting(authority))
	failsWith(t, err, "", "https://")
}

func TestTheEnvironmentGivesTheServerTheKeyAndAClientCertificate(t *testing.T) {
	authority := issue(t, nil)
	own, client := issue(t, authority), issue(t, authority)
	s := startServer(t,
		fmt.Sprintf("[server]\ntls = { cert = %q, key = %q, client_ca = %q }", own.certFile, own.keyFile, authority.certFile),
		"RIPIENO_ADMIN_KEY="+adminKey)
	t.Setenv("RIPIENO_SERVER", "https://"+s.address)
	t.Setenv("RIPIENO_KEY", adminKey)
	t.Setenv("RIPIENO_TLS_CA", authority.certFile)

	without := newClient(t, "https://"+s.address, ripieno.WithRetryWindow(0))
	failsWith(t, without.Run(bounded(t), echoPlan, 1, nil), "unavailable")
	t.Setenv("RIPIENO_TLS_CERT", client.certFile)
	_, err := ripieno.NewClient()
	failsWith(t, err, "", "RIPIENO_TLS_KEY")
	t.Setenv("RIPIENO_TLS_KEY", client.keyFile)

	w := ripieno.NewWorker()
	ripieno.Register(w, "agent", func(ctx *ripieno.Context, _ any) (string, error) { return ctx.BaseURL(), nil })
	runWorker(t, w)
	with, err := ripieno.NewClient()
	check(t, err)
	defer with.Close()
	equal(t, run[string](t, with, oneStep(), nil), "https://"+s.address+"/v1")
}
