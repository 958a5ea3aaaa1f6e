// Package ripieno serves agents to a ripieno server, and runs plans on one.
//
// A [Worker] serves typed functions as agents:
//
//	w := ripieno.NewWorker()
//	ripieno.Register(w, "counter", func(ctx *ripieno.Context, in Article) (Counts, error) {
//		return Counts{Words: len(strings.Fields(in.Text))}, nil
//	})
//	err := w.Run(context.Background())
//
// A handler that is interrupted goes on from its journal. [RunStep] records an effect of its own, and
// [Context.Wait] waits for a signal without holding a slot.
//
// A [Client] starts tasks and follows them:
//
//	err = client.Run(ctx, ripieno.PlanFile("count.yaml"), Article{Text: "a b c"}, &counts)
//
// Both find the server through RIPIENO_SERVER and RIPIENO_KEY, unless an [Option] says otherwise.
// Package ripieno/ripienotest runs a handler in a unit test, with no server.
// The generated gRPC client is in ripieno/gen/ripieno/v1.
package ripieno
