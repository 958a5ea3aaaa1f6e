package ripienotest

import "ripieno"

// RealTool makes an entry for [Fake.Tools] of a handler that is given to [ripieno.RegisterTool]. It runs
// with ctx, which is usually the context of another Fake. Nobody is asked to confirm.
func RealTool[In, Out any](ctx *ripieno.Context, handler func(*ripieno.Context, In) (Out, error)) Func {
	return Typed(func(arguments In) (Out, error) { return handler(ctx, arguments) })
}
