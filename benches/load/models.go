package main

import (
	"bytes"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"time"
)

// provider answers chat completions until it is killed: at once, or after -seconds if a request says "<slowly>".
func provider() figures {
	reply := fmt.Sprintf(`{"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini",
		"choices": [{"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": %q}}],
		"usage": {"prompt_tokens": 50, "completion_tokens": 10, "total_tokens": 60}}`, payload)
	chunk := strings.NewReplacer("\n", "", `"message"`, `"delta"`, "chat.completion", "chat.completion.chunk")
	stream := "data: " + chunk.Replace(reply) + "\n\ndata: [DONE]\n\n"
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	fmt.Printf("listening on http://%s\n", listener.Addr())
	check(http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte("<slowly>")) {
			time.Sleep(period())
		}
		if bytes.Contains(body, []byte(`"stream_options"`)) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, stream)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, reply)
	})))
	return nil
}

func calls() figures {
	body := fmt.Sprintf(`{"model": %q, "max_tokens": 10, "messages": [{"role": "user", "content": %q}]}`, *model, payload)
	client := http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: *lanes}}
	return repeated(func() {
		request := must(http.NewRequest(http.MethodPost, *urls+"/chat/completions", strings.NewReader(body)))
		request.Header.Set("Content-Type", "application/json")
		request.Header.Set("Authorization", "Bearer sk-for-the-benchmark-on-loopback")
		response := must(client.Do(request))
		defer response.Body.Close()
		if text := string(must(io.ReadAll(response.Body))); !strings.Contains(text, payload) {
			log.Fatalf("%s: %s", response.Status, text)
		}
	})
}
