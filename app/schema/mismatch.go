package schema

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
	"github.com/santhosh-tekuri/jsonschema/v6/kind"

	"patchbay/app/payload"
)

// Mismatch says where and how a value breaks a schema. It never quotes the value, which may be secret.
type Mismatch struct {
	// Path looks like input.rows[1].id.
	Path    string
	Reason  string
	problem string
}

func (m *Mismatch) String() string { return m.Path + " " + m.problem }

// firstMismatch picks the same failure each time, though the validator finds them in any order.
func firstMismatch(name string, document any, failure *jsonschema.ValidationError) *Mismatch {
	for {
		switch failure.ErrorKind.(type) {
		case *kind.Schema, *kind.Group, *kind.Reference, *kind.AllOf:
			if len(failure.Causes) > 0 {
				failure = slices.MinFunc(failure.Causes, func(a, b *jsonschema.ValidationError) int {
					return cmp.Or(slices.Compare(a.InstanceLocation, b.InstanceLocation), cmp.Compare(a.SchemaURL, b.SchemaURL))
				})
				continue
			}
		}
		mismatch := describe(failure)
		mismatch.Path = payload.Clip(pathTo(name, document, failure.InstanceLocation)+mismatch.Path, 500)
		return mismatch
	}
}

// describe gives the path only below the failure's location.
func describe(failure *jsonschema.ValidationError) *Mismatch {
	switch broken := failure.ErrorKind.(type) {
	case *kind.Required:
		return &Mismatch{"." + broken.Missing[0], "missing_required", "is required"}
	case *kind.AdditionalProperties:
		return &Mismatch{"." + slices.Min(broken.Properties), "additional_property", "is not allowed"}
	case *kind.Type:
		return &Mismatch{"", "type_mismatch", "must be of type " + strings.Join(broken.Want, " or ")}
	case *kind.Enum, *kind.Const:
		return &Mismatch{"", "enum_mismatch", "is not one of the allowed values"}
	}
	keyword := "not"
	if path := failure.ErrorKind.KeywordPath(); len(path) > 0 {
		keyword = path[0]
	} else if _, negated := failure.ErrorKind.(*kind.Not); !negated {
		return &Mismatch{"", "constraint_violation", "is not allowed"}
	}
	return &Mismatch{"", "constraint_violation", fmt.Sprintf("breaks the schema's %q rule", keyword)}
}

func pathTo(path string, value any, steps []string) string {
	for _, step := range steps {
		switch container := value.(type) {
		case []any:
			index, _ := strconv.Atoi(step)
			path, value = path+"["+step+"]", container[index]
		case map[string]any:
			path, value = path+"."+step, container[step]
		}
	}
	return path
}
