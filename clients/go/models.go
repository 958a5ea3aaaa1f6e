package ripieno

import (
	"context"
	"iter"
	"strings"

	pb "ripieno/gen/ripieno/v1"
)

// Model is a model that the server can call.
type Model struct {
	Name     string
	Provider string
	// ProviderModel is the provider's name for it.
	ProviderModel string
	// Configured is false if the config does not name it, and a provider from the environment serves it.
	Configured bool
	// PriceSource is "config", "built_in", or empty if it has no price.
	PriceSource string
	// PriceDate is the date of the built-in list, as YYYY-MM-DD, if the prices are from it.
	PriceDate string
	// Prices are those of the tier that its options ask for, in order of AboveInputTokens.
	Prices []ModelPrices
}

// ModelPrices are in nano-dollars for a million tokens. They apply to the whole of a call that has more
// input tokens than AboveInputTokens.
type ModelPrices struct {
	AboveInputTokens int64
	Input            int64
	CachedInput      int64
	CacheWrite       int64
	Output           int64
}

// Models yields the server's models with their prices, in order of name. An error ends it.
func (c *Client) Models(ctx context.Context) iter.Seq2[*Model, error] {
	return pages(func(token string) ([]*pb.Model, string, error) {
		request := &pb.ListModelsRequest{PageSize: pageSize, PageToken: token}
		response, err := unaryOf(ctx, c, pb.NewModelServiceClient, pb.ModelServiceClient.ListModels, request, nil)
		return response.GetModels(), response.GetNextPageToken(), err
	}, modelFrom)
}

func modelFrom(wire *pb.Model) *Model {
	model := &Model{
		Name:          wire.GetName(),
		Provider:      wire.GetProvider(),
		ProviderModel: wire.GetProviderModel(),
		Configured:    wire.GetConfigured(),
		PriceDate:     wire.GetPriceDate(),
	}
	if source := wire.GetPriceSource(); source != pb.PriceSource_PRICE_SOURCE_UNSPECIFIED {
		model.PriceSource = strings.ToLower(strings.TrimPrefix(source.String(), "PRICE_SOURCE_"))
	}
	for _, prices := range wire.GetPrices() {
		model.Prices = append(model.Prices, ModelPrices{
			AboveInputTokens: prices.GetAboveInputTokens(),
			Input:            prices.GetInput(),
			CachedInput:      prices.GetCachedInput(),
			CacheWrite:       prices.GetCacheWrite(),
			Output:           prices.GetOutput(),
		})
	}
	return model
}
