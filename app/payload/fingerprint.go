package payload

import (
	"crypto/sha256"
	"iter"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// Fingerprint hashes the meaning of value's JSON: the order of members, escapes, and
// the spelling of numbers make no difference. Unlike RFC 8785 it rounds no number,
// so two ids that differ only past 2^53 do.
func Fingerprint(value any) []byte {
	canonical := Encode(value)
	_ = canonical.Format(jsontext.ReorderRawObjects(true), jsontext.AllowDuplicateNames(true)) // Encode made it valid
	hash := sha256.New()
	hashed := 0
	for end, number := range Numbers(canonical) {
		hash.Write(canonical[hashed : end-len(number)])
		hash.Write([]byte(canonicalNumber(number)))
		hashed = end
	}
	hash.Write(canonical[hashed:])
	return hash.Sum(nil)
}

// Numbers yields each number in a checked value, as written, with the offset of its end.
func Numbers(value jsontext.Value) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		decoder := tokens(value)
		for {
			token, err := decoder.ReadToken()
			if err != nil || token.Kind() == '0' && !yield(int(decoder.InputOffset()), token.String()) {
				return
			}
		}
	}
}

// canonicalNumber spells a number as its significant digits and a power of ten.
func canonicalNumber(number string) string {
	mantissa, power, hasPower := strings.Cut(strings.ToLower(number), "e")
	exponent, err := strconv.ParseInt(power, 10, 32)
	if hasPower && err != nil {
		return number // an absurd exponent equals only itself
	}
	mantissa, negative := strings.CutPrefix(mantissa, "-")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits := strings.TrimLeft(whole+fraction, "0")
	significant := strings.TrimRight(digits, "0")
	if significant == "" {
		return "0"
	}
	exponent += int64(len(digits) - len(significant) - len(fraction))
	if negative {
		significant = "-" + significant
	}
	return significant + "e" + strconv.FormatInt(exponent, 10)
}
