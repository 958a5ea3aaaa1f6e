package ripieno_test

import (
	"testing"

	"ripieno"
)

func TestModelsListsEachModelWithItsPrice(t *testing.T) {
	t.Parallel()
	config, _ := startProvider(t)
	client := serveAgent(t, config, func(*ripieno.Context, any) (int, error) { return 0, nil })

	models := collect(t, client.Models(bounded(t)))
	equal(t, len(models), 3)
	equal(t, *models[1], ripieno.Model{
		Name: "small", Provider: "scripted", ProviderModel: "small", Configured: true, PriceSource: "config",
		Prices: []ripieno.ModelPrices{{Input: 1e9, CachedInput: 1e9, CacheWrite: 1.25e9, Output: 2e9}},
	})
	equal(t, []any{models[2].Name, models[2].PriceSource, len(models[2].Prices)}, []any{"unpriced", "", 0})
}
