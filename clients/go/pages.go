package ripieno

import (
	"errors"
	"iter"
)

// The most that the server gives.
const pageSize = 1000

// pages yields the items of a listing, asking for each page when it is needed. An error ends it.
func pages[Wire, Item any](
	page func(token string) (items []*Wire, next string, err error), convert func(*Wire) *Item,
) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) {
		for token := ""; ; {
			items, next, err := page(token)
			if err != nil {
				yield(nil, err)
				return
			}
			for _, item := range items {
				if !yield(convert(item), nil) {
					return
				}
			}
			if token = next; token == "" {
				return
			}
		}
	}
}

// failing yields one error.
func failing[Item any](why string) iter.Seq2[*Item, error] {
	return func(yield func(*Item, error) bool) { yield(nil, errors.New("ripieno: "+why)) }
}
