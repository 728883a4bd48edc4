package skill

import (
	"cmp"
	"slices"
	"strings"
	"unicode"

	"github.com/kljensen/snowball/english"
)

// What a word of the query is worth, by where a skill has it.
const (
	inName        = 3
	inDescription = 1
)

// Match returns the ids of the skills that text speaks of, best first.
func (entries Entries) Match(text string) []string {
	words, scores, best := stems(text), map[string]int{}, 0
	for _, e := range entries {
		_, ownID, _ := strings.Cut(e.ID, "/") // without the category, which would match five skills at once
		name, description := stems(cmp.Or(ownID, e.ID)+" "+e.Name), stems(e.Description)
		for word := range words {
			if name[word] {
				scores[e.ID] += inName
			} else if description[word] {
				scores[e.ID] += inDescription
			}
		}
		best = max(best, scores[e.ID])
	}
	// Beside a strong match, one shared word is chance: "code review" does not ask for code generation.
	ids := entries.where(func(e *Entry) bool { return 2*scores[e.ID] > best }).IDs()
	slices.SortStableFunc(ids, func(a, b string) int { return scores[b] - scores[a] })
	return ids
}

func stems(text string) map[string]bool {
	found := map[string]bool{}
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		if len(word) > 1 && !english.IsStopWord(word) {
			found[english.Stem(word, false)] = true
		}
	}
	return found
}
