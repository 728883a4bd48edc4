package rest

import (
	"cmp"
	"strings"

	"patchbay/app/fault"
	"patchbay/proto/route"
	"patchbay/store"
)

// maxOffset keeps a page's arithmetic within 32 bits. No list is that long.
const maxOffset = 1 << 30

// Items is a list with the size of the whole.
type Items[T any] struct {
	Items []T `json:"items"`
	Total int `json:"total"`
}

// NumberedPage is a list paged by page and size.
type NumberedPage[T any] struct {
	Items[T]
	Page int `json:"page"`
	Size int `json:"size"`
}

// OffsetPage is a list paged by limit and offset.
type OffsetPage[T any] struct {
	Items[T]
	Limit  int `json:"limit"`
	Offset int `json:"offset"`
}

func viewAll[R, V any](records []R, view func(R) V) []V {
	views := make([]V, len(records))
	for i, record := range records {
		views[i] = view(record)
	}
	return views
}

func numberedPage[R, V any](list store.List[R], page store.Page, view func(*R) V) NumberedPage[V] {
	return NumberedPage[V]{Items[V]{viewAll(list.Items, view), list.Total}, page.Offset/page.Limit + 1, page.Limit}
}

func offsetPage[R, V any](list store.List[R], page store.Page, view func(*R) V) OffsetPage[V] {
	return OffsetPage[V]{Items[V]{viewAll(list.Items, view), list.Total}, page.Limit, page.Offset}
}

// pageSize reads a size: 0 takes the usual one, and a larger one than allowed is clamped.
// The size that comes with an error is the usual one, for lists that are lenient.
func pageSize(c *route.Call, name string, usual, most int) (int, error) {
	size, err := c.Number(name, usual)
	return min(cmp.Or(size, usual), most), err
}

func askedNumberedPage(c *route.Call, usual, most int) store.Page {
	size, _ := pageSize(c, "size", usual, most)
	number, _ := c.Number("page", 1)
	return store.Page{Limit: size, Offset: min(max(number-1, 0), maxOffset/size) * size}
}

func askedOffsetPage(c *route.Call, usual, most int) (store.Page, error) {
	limit, limitErr := pageSize(c, "limit", usual, most)
	offset, err := c.Number("offset", 0)
	return store.Page{Limit: limit, Offset: min(offset, maxOffset)}, cmp.Or(limitErr, err)
}

// choice reads a query parameter that must be one of a few words. The first is the default.
func choice(c *route.Call, name string, allowed ...string) (string, error) {
	chosen := cmp.Or(c.Query(name), allowed[0])
	return chosen, inQuery(fault.OneOf(name, chosen, allowed...))
}

// searchText reads the q parameter.
func searchText(c *route.Call) (string, error) {
	return c.Query("q"), inQuery(fault.Length("q", c.Query("q"), 0, 200))
}

func commaList(c *route.Call, name string) ([]string, error) {
	var items []string
	for item := range strings.SplitSeq(c.Query(name), ",") {
		if item = strings.TrimSpace(item); item != "" {
			items = append(items, item)
		}
	}
	return items, inQuery(cmp.Or(fault.Count(name, len(items), 50), fault.Length(name, c.Query(name), 0, 4000)))
}

// inQuery turns a broken field rule into the error for a bad query.
func inQuery(err error) error {
	if err != nil {
		return fault.BadRequest.New("%v", err)
	}
	return nil
}
