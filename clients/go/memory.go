package ripieno

import (
	"context"
	"crypto/rand"
	"fmt"
	"iter"
	mathrand "math/rand/v2"
	"time"
	"unicode/utf8"

	"google.golang.org/protobuf/types/known/durationpb"

	pb "ripieno/gen/ripieno/v1"
	"ripieno/internal/host"
)

// A Layer says who shares a piece of memory, and for how long.
type Layer string

const (
	// LayerWorking is one task's, and is cleared at its end.
	LayerWorking Layer = "working"
	// LayerProject is one task's, and is kept with it.
	LayerProject Layer = "project"
	// LayerKnowledge is shared by tasks, in named spaces.
	LayerKnowledge Layer = "knowledge"
	// LayerConversation is passed on from each turn of a conversation to the next.
	LayerConversation Layer = "conversation"
	// LayerPrivate is one agent's own, within the conversation or else the task.
	LayerPrivate Layer = "private"
)

// A Memory is one layer of versioned keys, from [Context.Memory], [Task.Memory] or [Client.Knowledge].
// It is safe for concurrent use.
type Memory struct {
	host          host.Memory
	layer         Layer
	taskID, space string
	// Nil unless it is a handler's.
	owner *Context
}

// A MemoryEntry is one version of one key.
type MemoryEntry struct {
	Layer Layer
	// Space is empty unless the layer is knowledge.
	Space   string
	Key     string
	Version int64
	// Value is nil if this version or a later one deletes the key, or if it has expired or was erased.
	Value *Payload
	// Writer is an agent's name, or "@key:NAME".
	Writer string
	// TaskID, Step and Time say where and when it was written.
	TaskID, Step string
	Time         time.Time
	// ExpireTime is zero if this version is kept.
	ExpireTime time.Time
}

// Memory returns a layer of the task's memory. Knowledge is that of the space which the plan names.
func (c *Context) Memory(layer Layer) *Memory {
	return &Memory{host: c.scope.host, layer: layer, owner: c}
}

// Memory returns a layer of the task's memory, other than knowledge. It can be written until the task ends.
func (t *Task) Memory(layer Layer) *Memory {
	return &Memory{host: clientMemory{t.client}, layer: layer, taskID: t.id}
}

// Knowledge returns a space of knowledge. Only an admin's key may write to it directly.
func (c *Client) Knowledge(space string) *Memory {
	return &Memory{host: clientMemory{c}, layer: LayerKnowledge, space: wireText(space)}
}

// A WriteOption configures [Memory.Put] or [Memory.Delete].
type WriteOption func(*write)

type write struct {
	ifVersion *int64
	ifChanged bool
	expire    *durationpb.Duration
	// It is part of an [Update].
	update bool
}

// IfVersion writes only if [Memory.Get] would give this version, so zero means that the key must have
// no value. Otherwise the write fails with "conflict".
func IfVersion(version int64) WriteOption {
	return func(w *write) { w.ifVersion = &version }
}

// IfChanged makes no new version if the key has this value already.
func IfChanged() WriteOption {
	return func(w *write) { w.ifChanged = true }
}

// Expire deletes a value of knowledge after this long.
func Expire(after time.Duration) WriteOption {
	return func(w *write) { w.expire = durationpb.New(after) }
}

// Get decodes a key's value into value, as [Task.Result] does, and returns its version. If the key has
// no value, the version is zero and value stays as it is.
func (m *Memory) Get(ctx context.Context, key string, value any) (version int64, err error) {
	return m.read(ctx, key, value, false)
}

func (m *Memory) read(ctx context.Context, key string, value any, update bool) (version int64, err error) {
	place, err := m.place(key)
	if err != nil {
		return 0, err
	}
	ctx, claimed := m.claim(ctx, update, "memory read", key)
	request := &pb.GetMemoryRequest{Place: place, Key: key, JournalPlace: claimed.place, Update: update && m.owner != nil}
	response, err := m.host.GetMemory(ctx, request)
	claimed.giveBackIf(err)
	if err != nil || response.Version == 0 {
		return 0, err
	}
	return response.Version, decodeOutput(response.ValueJson, value, fmt.Sprintf("the value of %q", key))
}

// Put writes a key and returns its new version. A nil value is null.
func (m *Memory) Put(ctx context.Context, key string, value any, options ...WriteOption) (version int64, err error) {
	written, err := m.put(ctx, key, value, options...)
	return written.GetVersion(), err
}

func (m *Memory) put(ctx context.Context, key string, value any, options ...WriteOption) (*pb.PutMemoryResponse, error) {
	text, err := encodeJSON(value)
	if err != nil {
		return nil, fmt.Errorf("ripieno: the value of %q cannot be sent as JSON: %w", key, err)
	}
	return m.write(ctx, key, text, options)
}

// Delete takes a key's value away. Its history stays.
func (m *Memory) Delete(ctx context.Context, key string, options ...WriteOption) error {
	_, err := m.write(ctx, key, "", options)
	return err
}

// Update replaces a key's value with what change makes of it, and returns that. A key with no value
// gives the zero T. If someone else writes in between, it reads again and calls change again, so no
// update is lost. An error from change is returned, and nothing is written. In a handler, an
// update that an earlier attempt made is not made again.
func Update[T any](ctx context.Context, m *Memory, key string, change func(T) (T, error)) (T, error) {
	var none T
	for conflicts := 0; ; conflicts++ {
		var value T
		version, err := m.read(ctx, key, &value, true)
		if err != nil {
			return none, err
		}
		if value, err = change(value); err != nil {
			return none, err
		}
		if _, err = m.Put(ctx, key, &value, IfVersion(version), func(w *write) { w.update = true }); err == nil {
			return value, nil
		} else if ErrorCode(err) != "conflict" {
			return none, err
		}
		// Rivals that came back at once would only collide again.
		select {
		case <-time.After(mathrand.N(min(5*time.Millisecond<<min(conflicts, 8), maxDelay))):
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
}

// List yields by name the newest version of each key that has a value.
func (m *Memory) List(ctx context.Context) iter.Seq2[*MemoryEntry, error] { return m.list(ctx, "", "") }

// ListPrefix is [Memory.List] for the keys that start with prefix.
func (m *Memory) ListPrefix(ctx context.Context, prefix string) iter.Seq2[*MemoryEntry, error] {
	return m.list(ctx, "", prefix)
}

// History yields every version of a key, from the first. It is not for handlers.
func (m *Memory) History(ctx context.Context, key string) iter.Seq2[*MemoryEntry, error] {
	// An empty key would list all the others.
	if key == "" {
		return failing[MemoryEntry]("the key is empty")
	}
	return m.list(ctx, key, "")
}

func (m *Memory) list(ctx context.Context, key, prefix string) iter.Seq2[*MemoryEntry, error] {
	return pages(func(token string) ([]*pb.MemoryEntry, string, error) {
		place, err := m.place(key + prefix)
		if err != nil {
			return nil, "", err
		}
		ctx, claimed := m.claim(ctx, false, "memory list", prefix, token)
		response, err := m.host.ListMemory(ctx, &pb.ListMemoryRequest{
			Place: place, Key: key, Prefix: prefix, PageSize: pageSize, PageToken: token, JournalPlace: claimed.place,
		})
		claimed.giveBackIf(err)
		return response.GetEntries(), response.GetNextPageToken(), err
	}, memoryEntryFrom)
}

func (m *Memory) write(ctx context.Context, key, text string, options []WriteOption) (*pb.PutMemoryResponse, error) {
	var w write
	for _, option := range options {
		option(&w)
	}
	place, err := m.place(key)
	if err != nil {
		return nil, err
	}
	request := &pb.PutMemoryRequest{
		Place: place, Key: key, ValueJson: text, IfVersion: w.ifVersion, IfChanged: w.ifChanged, Expire: w.expire, RequestId: rand.Text(),
	}
	ctx, claimed := m.claim(ctx, w.update, "memory write", key, text, fmt.Sprint(w.ifVersion != nil, request.GetIfVersion()))
	request.JournalPlace, request.Update = claimed.place, w.update && m.owner != nil
	response, err := m.host.PutMemory(ctx, request)
	claimed.giveBackIf(err)
	return response, err
}

// claim finds the place of a handler's request in the journal, and a context that is in that place.
func (m *Memory) claim(ctx context.Context, update bool, kind string, content ...string) (context.Context, claim) {
	if m.owner == nil {
		return ctx, claim{}
	}
	ctx = m.owner.WithContext(ctx)
	at := positionOf(ctx).withKey("")
	if update {
		// The server counts updates itself, as their requests are repeated after a conflict.
		return ctx, claim{place: &pb.JournalPlace{Scope: at.section.path}}
	}
	return ctx, at.claim(kind, append(content, string(m.layer))...)
}

// place also checks the key, which must not be repaired into another.
func (m *Memory) place(key string) (*pb.MemoryPlace, error) {
	layer := pb.MemoryLayer(enumNumber(pb.MemoryLayer_value, "MEMORY_LAYER_", m.layer))
	if layer == 0 {
		return nil, fmt.Errorf("ripieno: the layer must be working, project, knowledge, conversation or private, not %q", m.layer)
	}
	if !utf8.ValidString(key) {
		return nil, fmt.Errorf("ripieno: the key %q is not valid UTF-8", key)
	}
	return &pb.MemoryPlace{Layer: layer, TaskId: m.taskID, Space: m.space}, nil
}

// clientMemory reaches memory with a client's key.
type clientMemory struct{ client *Client }

func (c clientMemory) GetMemory(ctx context.Context, request *pb.GetMemoryRequest) (*pb.GetMemoryResponse, error) {
	return unaryOf(ctx, c.client, pb.NewMemoryServiceClient, pb.MemoryServiceClient.GetMemory, request, nil)
}

func (c clientMemory) ListMemory(ctx context.Context, request *pb.ListMemoryRequest) (*pb.ListMemoryResponse, error) {
	return unaryOf(ctx, c.client, pb.NewMemoryServiceClient, pb.MemoryServiceClient.ListMemory, request, nil)
}

func (c clientMemory) SearchMemory(ctx context.Context, request *pb.SearchMemoryRequest) (*pb.SearchMemoryResponse, error) {
	return unaryOf(ctx, c.client, pb.NewMemoryServiceClient, pb.MemoryServiceClient.SearchMemory, request, nil)
}

// PutMemory cannot count on the request's id, which the server remembers only for attempts. A write
// that is sent again may therefore conflict with itself, and [Update] must not take that for a rival's.
func (c clientMemory) PutMemory(ctx context.Context, request *pb.PutMemoryRequest) (*pb.PutMemoryResponse, error) {
	var unanswered bool
	response, err := unaryOf(ctx, c.client, pb.NewMemoryServiceClient, pb.MemoryServiceClient.PutMemory, request, &unanswered)
	if unanswered && ErrorCode(err) == "conflict" {
		return nil, &Error{Code: "unavailable", Message: fmt.Sprintf("the answer to a write of %q was lost, and it may have been made", request.Key)}
	}
	return response, err
}

func memoryEntryFrom(e *pb.MemoryEntry) *MemoryEntry {
	if e == nil {
		return nil
	}
	return &MemoryEntry{
		Layer:      Layer(enumWord(e.Layer.String(), "MEMORY_LAYER_")),
		Space:      e.Space,
		Key:        e.Key,
		Version:    e.Version,
		Value:      payloadFrom(e.Value),
		Writer:     e.Writer,
		TaskID:     e.TaskId,
		Step:       e.Step,
		Time:       timeFrom(e.Time),
		ExpireTime: timeFrom(e.ExpireTime),
	}
}
