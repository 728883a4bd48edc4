package benchmark

import (
	"cmp"
	"fmt"

	"github.com/go-json-experiment/json/jsontext"

	"patchbay/app/agent"
	"patchbay/app/fault"
	"patchbay/app/payload"
)

const (
	maxCases      = 20
	maxInputBytes = 32 << 10
)

// Case is an input for the agent, and what the judge is to look for in its output.
type Case struct {
	Title  string         `json:"title"`
	Input  jsontext.Value `json:"input"`
	Rubric string         `json:"rubric"`
}

// casesFor returns the custom cases, or else the skill's own, once they are known to suit the agent.
func casesFor(target *agent.Target, skillID string, cases []Case) ([]Case, error) {
	if len(cases) == 0 {
		for _, c := range builtIn {
			if c.skillID == skillID {
				cases = append(cases, Case{c.title, payload.Text(c.text), c.rubric})
			}
		}
	}
	if len(cases) == 0 {
		return nil, fault.Invalid.New("the skill %s has no built-in cases; give your own, as cases", skillID)
	}
	err := fault.Count("cases", len(cases), maxCases)
	for i := 0; i < len(cases) && err == nil; i++ {
		err = cases[i].check(target, fmt.Sprintf("cases[%d]", i))
	}
	return cases, err
}

func (c Case) check(target *agent.Target, field string) error {
	if !payload.IsObject(c.Input) || len(c.Input) > maxInputBytes {
		return fault.Invalid.New("%s.input must be an object of at most %d bytes", field, maxInputBytes)
	}
	if mismatch := target.Input.Check("input", c.Input); mismatch != nil {
		return fault.Invalid.New("the case %.40q does not fit the agent's input_schema (%s); give cases that do", c.Title, mismatch)
	}
	return cmp.Or(fault.Length(field+".title", c.Title, 1, 120), fault.Length(field+".rubric", c.Rubric, 1, 4000))
}

var builtIn = [...]struct{ skillID, title, text, rubric string }{
	{"content/translation", "A notice, into French",
		"Translate into French: The library closes at six on Fridays. Please return borrowed laptops to the front desk.",
		"Natural French that keeps the time, the day and the request. Library must be bibliothèque, not librairie."},
	{"content/translation", "An idiom, from German",
		"Translate into English: Ich verstehe nur Bahnhof. Kannst du das bitte noch einmal erklären?",
		"Says that the speaker understands nothing, without mentioning a station, and asks for another explanation."},
	{"content/translation", "Placeholders, into Spanish",
		"Translate into Spanish: Hello {name}, your {count} parcels will arrive tomorrow.",
		"Correct Spanish, in which {name} and {count} are unchanged."},
	{"content/summarization", "An outage",
		"Summarize in two sentences: At 09:10 checkout began to fail. The team first suspected the database, and restarted it to no effect. " +
			"At 09:40 they found an expired certificate, and renewed it. Checkout was back at 09:50. About 300 orders were lost.",
		"At most two sentences, with the expired certificate as the cause, the 40 minutes or the times, and the lost orders. Nothing invented."},
	{"content/summarization", "A meeting",
		"List the decisions: Ana wanted to launch on 3 May, but Raj said that testing needs another week, so all agreed on 10 May. " +
			"A price rise was discussed and left open. Mei will write the announcement.",
		"Gives the launch on 10 May, and Mei's task. Does not present 3 May or the price rise as decided."},
	{"content/summarization", "A study",
		"Summarize in one sentence: Among 80 office workers, those who walked at lunch reported better sleep. " +
			"The authors warn that the sample was small, and that the study cannot show a cause.",
		"One sentence that gives the link and keeps the caution. Does not claim that walking causes better sleep."},
	{"data/sql-query", "The best customers",
		"Given orders(id, customer_id, total), write SQL for the five customers who spent most, with their totals.",
		"Valid SQL that sums total by customer_id, sorts by that sum descending, and returns five rows."},
	{"data/sql-query", "Rows without a match",
		"Given users(id, email) and logins(user_id, logged_at), where user_id may be null, write SQL for the emails of users who never logged in.",
		"Valid SQL with NOT EXISTS or a left join. NOT IN is wrong unless it leaves out nulls."},
	{"data/sql-query", "The latest of each group",
		"Given readings(sensor_id, taken_at, value), write SQL for each sensor's latest reading.",
		"Valid SQL that gives each sensor's value from its row with the greatest taken_at, and not its greatest value."},
	{"dev/code-review", "A query made from text",
		"Review this Python:\ndef find(db, name):\n    return db.execute(\"SELECT * FROM users WHERE name = '\" + name + \"'\")",
		"Identifies SQL injection, and recommends a query parameter."},
	{"dev/code-review", "A loop's bound",
		"Review this JavaScript:\nfunction sum(xs) { let t = 0; for (let i = 0; i <= xs.length; i++) t += xs[i]; return t; }",
		"Identifies that <= reads past the end, which gives NaN, and corrects it."},
	{"dev/code-review", "A shared map",
		"Review this Go:\ncounts := map[string]int{}\nfor _, w := range words { go func() { counts[w]++ }() }\nfmt.Println(counts)",
		"Identifies both the unsynchronized writes to the map and that nothing waits for the goroutines, and suggests a remedy."},
	{"ops/email-process", "Triage",
		"Which email is most urgent, and why? A: Our autumn newsletter. B: Your domain expires in two hours, as the card was declined. C: Lunch next week?",
		"Picks B, because of its deadline and what would be lost."},
	{"ops/email-process", "A reply to a complaint",
		"Draft a reply to this email: Order 4417 arrived with a cracked lid. I need a new one before Saturday. Dana",
		"Polite, addresses Dana, names order 4417, apologizes, and speaks to both the replacement and Saturday."},
	{"ops/email-process", "Action items",
		"List the action items in this email: Hi both. Tom, please send the budget by Tuesday. Priya, can you book the room for 14 June? The logo is done.",
		"Exactly two items: Tom sends the budget by Tuesday, and Priya books the room for 14 June."},
}
