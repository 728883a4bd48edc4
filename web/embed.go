// Package web holds the pages that the server shows to a browser.
package web

import (
	"bytes"
	_ "embed"
	"html/template"
)

// Policy is the Content-Security-Policy of the pages. They run no script and load nothing.
const Policy = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'"

//go:embed page.html
var source string

// Page is the front page or, with a form or its result, the set-up page.
type Page struct {
	BaseURL string
	Problem string
	Form    *SetUpForm
	// SetUpAs is the operator's email, just after set-up.
	SetUpAs string
}

// SetUpForm is what the form holds. The password is never sent back.
type SetUpForm struct {
	Token, Email, DisplayName string
}

// Render returns the page's HTML. It is seen so seldom that the template is not kept.
func (p Page) Render() ([]byte, error) {
	page, err := template.New("page").Parse(source)
	if err != nil {
		return nil, err
	}
	var html bytes.Buffer
	err = page.Execute(&html, p)
	return html.Bytes(), err
}
