package payload_test

import (
	"bytes"
	"flag"
	"math/big"
	"testing"

	"github.com/go-json-experiment/json/jsontext"
	"pgregory.net/rapid"

	"patchbay/app/payload"
)

func same(a, b string) bool {
	return bytes.Equal(payload.Fingerprint(jsontext.Value(a)), payload.Fingerprint(jsontext.Value(b)))
}

func TestNumbersAreTheSameExactlyWhenTheyAreEqual(t *testing.T) {
	_ = flag.Set("rapid.seed", "1")
	_ = flag.Set("rapid.checks", "3000")
	// So few digits make equal pairs common.
	number := rapid.StringMatching(`-?(0|1|10|100|9007199254740992|9007199254740993)(\.(0|00|1|10|01))?([eE][-+]?0?[012])?`)
	rapid.Check(t, func(t *rapid.T) {
		a, b := number.Draw(t, "a"), number.Draw(t, "b")
		exactA, _ := new(big.Rat).SetString(a)
		exactB, _ := new(big.Rat).SetString(b)
		if equal := exactA.Cmp(exactB) == 0; same(`{"n":[`+a+`]}`, `{"n":[`+b+`]}`) != equal {
			t.Fatalf("%s and %s: equal is %v", a, b, equal)
		}
	})
}

func TestOnlyMeaningCounts(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{`{"a":1,"b":{"c":"é","d":null}}`, ` { "b":{"d":null,"\u0063":"\u00e9"}, "a":1 }`}: true,
		{`[1,2]`, `[2,1]`}: false, {`[1,2]`, `[12]`}: false, {`"1.0"`, `"1"`}: false, {`1`, `"1"`}: false, {`{"a":null}`, `{}`}: false,
		{`1e99999999999`, `1e99999999998`}: false,
	} {
		if same(pair[0], pair[1]) != want {
			t.Errorf("%s and %s: want same = %v", pair[0], pair[1], want)
		}
	}
}
