package ripieno

import (
	"context"
	"fmt"
	"iter"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
)

// A Role says which calls a key may make. docs/security.md lists them.
type Role string

const (
	RoleAdmin    Role = "admin"
	RoleClient   Role = "client"
	RoleWorker   Role = "worker"
	RoleApprover Role = "approver"
	RoleViewer   Role = "viewer"
)

// A KeySpec describes a key for [Client.CreateKey].
type KeySpec struct {
	Name string
	Role Role
	// Agents are those that a worker's key may serve. No other role takes any.
	Agents []string
	// ExpiresIn is zero for a key that never expires.
	ExpiresIn time.Duration
}

// A Key is what the server keeps of a key, which is not its secret.
type Key struct {
	Name       string
	Role       Role
	Agents     []string
	CreateTime time.Time
	// ExpireTime is zero if it never expires, and RevokeTime unless it was revoked.
	ExpireTime, RevokeTime time.Time
}

// A Caller is the key that a client presents. A server without keys says "anonymous", an admin.
type Caller struct {
	Name string
	Role Role
	// Methods are the RPCs that its role allows, such as "SubmitTask".
	Methods []string
}

// Caller returns the name and the role of this client's key, and the calls that it may make.
func (c *Client) Caller(ctx context.Context) (*Caller, error) {
	r, err := unaryOf(ctx, c, pb.NewKeyServiceClient, pb.KeyServiceClient.GetCaller, &pb.GetCallerRequest{}, nil)
	if err != nil {
		return nil, err
	}
	return &Caller{Name: r.Name, Role: Role(enumWord(r.Role.String(), "ROLE_")), Methods: r.Methods}, nil
}

// CreateKey returns a new key's secret, which the server cannot tell again. A name is never used twice:
// one that is taken gives "already_exists".
func (c *Client) CreateKey(ctx context.Context, spec KeySpec) (secret string, err error) {
	role := pb.Role(enumNumber(pb.Role_value, "ROLE_", spec.Role))
	if role == 0 {
		return "", fmt.Errorf("ripieno: the role must be admin, client, worker, approver or viewer, not %q", spec.Role)
	}
	request := &pb.CreateKeyRequest{Name: wireText(spec.Name), Role: role, ExpiresIn: lifetime(spec.ExpiresIn)}
	for _, agent := range spec.Agents {
		request.Agents = append(request.Agents, wireText(agent))
	}
	response, err := unaryOf(ctx, c, pb.NewKeyServiceClient, pb.KeyServiceClient.CreateKey, request, nil)
	return response.GetSecret(), err
}

// Keys yields every key by name, revoked ones too. An error ends it.
func (c *Client) Keys(ctx context.Context) iter.Seq2[*Key, error] {
	return pages(func(token string) ([]*pb.Key, string, error) {
		request := &pb.ListKeysRequest{PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewKeyServiceClient, pb.KeyServiceClient.ListKeys, request, nil)
		return response.GetKeys(), response.GetNextPageToken(), err
	}, func(k *pb.Key) *Key {
		return &Key{
			Name:       k.Name,
			Role:       Role(enumWord(k.Role.String(), "ROLE_")),
			Agents:     k.Agents,
			CreateTime: timeFrom(k.CreateTime),
			ExpireTime: timeFrom(k.ExpireTime),
			RevokeTime: timeFrom(k.RevokeTime),
		}
	})
}

// RevokeKey refuses the key and its conversations' tokens from now on, on every node.
func (c *Client) RevokeKey(ctx context.Context, name string) error {
	request := &pb.RevokeKeyRequest{Name: wireText(name)}
	_, err := unaryOf(ctx, c, pb.NewKeyServiceClient, pb.KeyServiceClient.RevokeKey, request, nil)
	return err
}

// lifetime leaves zero out, which asks for the server's default.
func lifetime(d time.Duration) *durationpb.Duration {
	if d == 0 {
		return nil
	}
	return durationpb.New(d)
}
