package cli

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"patchbay/app/payload"
	"patchbay/app/run"
	"patchbay/store"
)

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// harmless keeps other people's text from controlling a terminal.
func harmless(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return unicode.ReplacementChar
		}
		return r
	}, strings.ReplaceAll(text, "\r\n", "\n"))
}

// exact is text that a person must be able to judge by its look, so a table keeps its spaces.
type exact string

func spelledOut[T ~string | ~[]byte](text T) exact { return exact(payload.SpellOut(string(text))) }

// print writes to standard output. A pipe or a file gets the text unchanged.
func (c *console) print(text string) error {
	if c.conversing || isTerminal(c.stdout) {
		text = harmless(text)
	}
	_, err := io.WriteString(c.stdout, text)
	return err
}

// note writes a line for a person, apart from the output.
func (c *console) note(format string, args ...any) {
	fmt.Fprintln(c.stderr, harmless(fmt.Sprintf(format, args...)))
}

// output is a command's choice between text for people and JSON for scripts.
type output struct {
	*console
	json bool
}

func (o *output) bind(c *console, command *cobra.Command) {
	o.console = c
	command.Flags().BoolVar(&o.json, "json", false, "print JSON")
}

// show prints value as one line of JSON, or else what describe writes, with its tabs lined up.
func (o *output) show(value any, describe func(io.Writer)) error {
	if o.json {
		return o.print(string(payload.Encode(value)) + "\n")
	}
	var text bytes.Buffer
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	describe(columns)
	return cmp.Or(columns.Flush(), o.print(text.String()))
}

func row(w io.Writer, cells ...any) {
	texts := make([]string, len(cells))
	for i, cell := range cells {
		if text, isExact := cell.(exact); isExact {
			texts[i] = string(text)
		} else {
			texts[i] = cmp.Or(harmless(strings.Join(strings.Fields(fmt.Sprint(cell)), " ")), "-")
		}
	}
	fmt.Fprintln(w, strings.Join(texts, "\t"))
}

// showTable prints a list: as a JSON array, or as a table with these tab-separated headings.
func showTable[T any](o *output, items []T, headings string, cells func(T) []any) error {
	return o.show(items, func(w io.Writer) {
		fmt.Fprintln(w, headings)
		for _, item := range items {
			row(w, cells(item)...)
		}
	})
}

func when(t *store.Time) string {
	if t == nil || *t == 0 {
		return ""
	}
	return t.Std().Local().Format(time.DateTime)
}

// readable returns an output as plain text if that is all it is, and as indented JSON otherwise.
func readable(output jsontext.Value) string {
	if text, isPlain := run.PlainText(output); isPlain {
		return text
	}
	indented := run.Answer(output).Clone()
	_ = indented.Indent(jsontext.WithIndent("  ")) // it stays as it is on failure
	return string(indented)
}

func asLine(text string) string {
	if text == "" || strings.HasSuffix(text, "\n") {
		return text
	}
	return text + "\n"
}

// report is show with one line of text.
func (o *output) report(value any, format string, args ...any) error {
	return o.show(value, func(w io.Writer) { fmt.Fprintf(w, format+"\n", args...) })
}
