package ripieno

import (
	"context"
	"log/slog"
	"slices"
	"strings"
)

// Log keeps a line with the attempt, for `ripieno task show` and [Task.Attempts]. It never blocks.
// Lines past the server's limit for one attempt are dropped.
func (c *Context) Log(text string) { c.scope.host.Log(wireText(text)) }

// NewLogHandler returns a handler that passes records on to next, which may be nil. A record that is
// logged with a handler's context is also kept with that attempt, as by [Context.Log], if its level is
// at least Info or is one that next takes.
//
//	slog.SetDefault(slog.New(ripieno.NewLogHandler(slog.NewTextHandler(os.Stderr, nil))))
//	slog.InfoContext(ctx, "cloned", "files", 120)
func NewLogHandler(next slog.Handler) slog.Handler {
	if next == nil {
		next = slog.DiscardHandler
	}
	return logHandler{next: next}
}

type logHandler struct {
	next slog.Handler
	// Each WithAttrs and WithGroup so far. The attempt is known only when a record comes.
	derivations []func(slog.Handler) slog.Handler
}

func (h logHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return h.next.Enabled(ctx, level) || (level >= slog.LevelInfo && positionOf(ctx) != nil)
}

func (h logHandler) Handle(ctx context.Context, record slog.Record) error {
	if at := positionOf(ctx); at != nil {
		var line strings.Builder
		var text slog.Handler = slog.NewTextHandler(&line, nil)
		for _, derive := range h.derivations {
			text = derive(text)
		}
		if err := text.Handle(ctx, record); err != nil {
			return err
		}
		at.scope.host.Log(wireText(strings.TrimSuffix(line.String(), "\n")))
	}
	if !h.next.Enabled(ctx, record.Level) {
		return nil
	}
	return h.next.Handle(ctx, record)
}

func (h logHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.derive(func(from slog.Handler) slog.Handler { return from.WithAttrs(slices.Clone(attrs)) })
}

func (h logHandler) WithGroup(name string) slog.Handler {
	return h.derive(func(from slog.Handler) slog.Handler { return from.WithGroup(name) })
}

func (h logHandler) derive(with func(slog.Handler) slog.Handler) slog.Handler {
	return logHandler{next: with(h.next), derivations: append(slices.Clip(h.derivations), with)}
}
