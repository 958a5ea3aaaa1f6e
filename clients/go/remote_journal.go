package ripieno

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	pb "ripieno/gen/ripieno/v1"
)

// A handler that still runs this long after it cancelled a wait is taken to have gone on without it.
const abandonAfter = time.Second

func (r remote) RunStep(ctx context.Context, place *pb.JournalPlace, run func() (string, error)) (text string, err error) {
	err = r.during(ctx, stepping, func() error {
		if r.hasResults {
			recorded, err := persist(ctx, r, pb.JournalServiceClient.GetResult, &pb.GetResultRequest{Place: place})
			if recorded.GetFailed() {
				err = rebuildStepError(recorded.ValueJson)
				r.attempt.failedSteps.add(place, err)
			}
			if text = recorded.GetValueJson(); err != nil || text != "" {
				return err
			}
		}
		if text, err = run(); err != nil {
			r.attempt.failedSteps.add(place, err)
			failed := &pb.RecordResultRequest{Place: place, ValueJson: describeStepError(err), Failed: true}
			if _, refused := persist(r.attempt.ctx, r, pb.JournalServiceClient.RecordResult, failed); refused != nil {
				return errors.Join(err, refused)
			}
			return err
		}
		r.reportAbandonedWaits()
		// The effect has happened, so it is recorded even if the caller's own deadline has passed.
		_, err := persist(r.attempt.ctx, r, pb.JournalServiceClient.RecordResult, &pb.RecordResultRequest{Place: place, ValueJson: text})
		return err
	})
	return text, err
}

func (r remote) Wait(ctx context.Context, request *pb.WaitRequest) (response *pb.WaitResponse, err error) {
	err = r.during(ctx, waiting, func() error {
		// The server must not end the request at a deadline: AbandonWait is what says that it is over.
		sent, hangUp := context.WithCancel(context.WithoutCancel(ctx))
		defer hangUp()
		defer context.AfterFunc(ctx, hangUp)()
		defer context.AfterFunc(r.attempt.ctx, hangUp)()
		response, err = persist(sent, r, pb.JournalServiceClient.Wait, request)
		if err == nil || sent.Err() == nil {
			return err
		}
		// If an earlier attempt had the answer, only a slow replay let the caller's timer come first.
		peek := proto.CloneOf(request)
		peek.Peek = true
		if r.attempt.ctx.Err() == nil {
			replayed, _ := persist(r.attempt.ctx, r, pb.JournalServiceClient.Wait, peek)
			if replayed.GetOutputJson() != "" || replayed.GetError() != nil {
				response = replayed
				return nil
			}
			r.worker.attempts.giveUp(r.attempt, request.RequestId)
			time.AfterFunc(abandonAfter, r.reportAbandonedWaits)
		}
		return cmp.Or(ctx.Err(), err)
	})
	return response, err
}

// reportAbandonedWaits is called when the handler goes on, and not when it cancels a wait. That may be
// part of its failure, as in an errgroup, and then the next attempt needs the wait.
func (r remote) reportAbandonedWaits() {
	a, attempts := r.attempt, r.worker.attempts
	a.reporting.Lock()
	defer a.reporting.Unlock()
	for id := attempts.nextAbandoned(a, ""); id != ""; id = attempts.nextAbandoned(a, id) {
		// It fails only if the attempt has ended, which the handler's own next call finds out.
		persist(a.ctx, r, pb.JournalServiceClient.AbandonWait, &pb.AbandonWaitRequest{RequestId: id})
	}
}

func (r remote) GetRemainingBudget(ctx context.Context, request *pb.GetRemainingBudgetRequest) (*pb.GetRemainingBudgetResponse, error) {
	return insist(ctx, r, pb.NewJournalServiceClient, pb.JournalServiceClient.GetRemainingBudget, request)
}

func (r remote) SignalURL(ctx context.Context, signal string) (string, error) {
	response, err := insist(ctx, r, pb.NewJournalServiceClient, pb.JournalServiceClient.GetSignalUrl, &pb.GetSignalUrlRequest{Name: signal})
	if err != nil {
		return "", err
	}
	base := cmp.Or(response.BaseUrl, r.worker.nodes.addresses[0].String())
	return strings.TrimSuffix(base, "/") + response.Path, nil
}

func (r remote) Log(line string) { r.worker.attempts.log(r.attempt, line) }

// persist goes on past the retry window, for as long as ctx lasts. A record that was given up would
// repeat its effect, and a wait of days must outlast an outage of minutes.
func persist[Request, Response any](
	ctx context.Context,
	r remote,
	method func(pb.JournalServiceClient, context.Context, Request, ...grpc.CallOption) (Response, error),
	request Request,
) (Response, error) {
	for {
		response, err := exchange(ctx, r, pb.NewJournalServiceClient, method, request)
		if _, invited := askedDelay(err); !invited && ErrorCode(err) != "unavailable" {
			return response, err
		}
		select {
		case <-time.After(maxDelay):
		case <-ctx.Done():
			return response, ctx.Err()
		}
	}
}
