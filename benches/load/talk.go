package main

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"
)

const (
	replyBytes = 400
	// A reply is about 100 tokens, and providers send one to three in a chunk.
	chunkBytes = 8
	chunkStart = `data: {"id":"chatcmpl-1","object":"chat.completion.chunk","created":1,"model":"gpt-4o-mini",`
)

// talk is a provider that streams its replies, until it is killed. Each chunk is a write of its own.
//
// With -tasks, a stream stops after its first chunk until that many are open, or until -seconds have passed since
// the first one began. With -rate, it sends that many chunks a second. GET /v1/most gives the most that were open at once.
func talk() figures {
	streams := gate{opened: make(chan struct{})}
	http.HandleFunc("GET /v1/most", func(w http.ResponseWriter, _ *http.Request) {
		streams.Lock()
		defer streams.Unlock()
		fmt.Fprint(w, streams.most)
	})
	http.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var body bytes.Buffer
		body.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
		_, _ = body.ReadFrom(r.Body)
		reply, ok := replyTo(body.Bytes())
		if !ok {
			http.Error(w, "the last message is too short", http.StatusBadRequest)
			return
		}
		streams.enter()
		defer streams.leave()
		w.Header().Set("Content-Type", "text/event-stream")
		role := `"role":"assistant",`
		for chunk := range slices.Chunk(reply, chunkBytes) {
			fmt.Fprintf(w, chunkStart+`"choices":[{"index":0,"delta":{%s"content":"%s"},"finish_reason":null}]}`+"\n\n", role, chunk)
			w.(http.Flusher).Flush()
			role = ""
			<-streams.opened
			if *rate > 0 {
				time.Sleep(time.Second / time.Duration(*rate))
			}
		}
		_, _ = io.WriteString(w, chunkStart+`"choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}`+"\n\n")
		in, out := body.Len()/4, replyBytes/4
		fmt.Fprintf(w, chunkStart+`"choices":[],"usage":{"prompt_tokens":%d,"completion_tokens":%d,"total_tokens":%d}}`+"\n\n", in, out, in+out)
		_, _ = io.WriteString(w, "data: [DONE]\n\n")
	})
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on http://%s\n", listener.Addr())
	check(http.Serve(listener, nil))
	return nil
}

// replyTo gives the number of messages, and then the end of the last one backwards: text that can be checked, and
// that compresses like prose. It does not parse the request, as that would take a core from what is measured.
func replyTo(request []byte) (reply []byte, ok bool) {
	const key = `"content"`
	start := bytes.LastIndex(request, []byte(key))
	if start < 0 {
		return nil, false
	}
	parts := bytes.SplitN(request[start+len(key):], []byte(`"`), 3)
	if len(parts) < 3 || len(parts[1]) < replyBytes {
		return nil, false
	}
	backwards := slices.Clone(parts[1])
	slices.Reverse(backwards)
	return fmt.Appendf(nil, "%d %s", bytes.Count(request, []byte(key)), backwards)[:replyBytes], true
}

// gate counts the open streams, and opens once there are -tasks of them or its time is up.
type gate struct {
	sync.Mutex
	now, most int
	opened    chan struct{}
	once      sync.Once
}

func (g *gate) enter() {
	g.Lock()
	defer g.Unlock()
	if g.most == 0 {
		time.AfterFunc(period(), g.open)
	}
	g.now++
	g.most = max(g.most, g.now)
	if g.now >= *tasks {
		g.open()
	}
}

func (g *gate) leave() {
	g.Lock()
	defer g.Unlock()
	g.now--
}

func (g *gate) open() {
	g.once.Do(func() { close(g.opened) })
}
