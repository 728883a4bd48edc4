package task

// Template is a ready-made start for a task.
type Template struct {
	ID           string   `json:"id"`
	Title        string   `json:"title"`
	Category     string   `json:"category"`
	ExampleQuery string   `json:"example_query"`
	SkillIDs     []string `json:"required_skill_ids"`
}

// Templates are all that there are.
var Templates = []Template{
	{"support-review", "Review support conversations", "support", "Sum up these tickets, and list each customer's problem.", []string{"content/summarization", "content/structured-data"}},
	{"code-review", "Review a change", "engineering", "Look for bugs in this pull request.", []string{"dev/code-review"}},
	{"data-summary", "Make sense of a table", "data", "What stands out in last month's numbers?", []string{"data/analysis"}},
	{"competitor-pricing", "Compare competitors' prices", "market", "Collect the prices on these sites, and compare them.", []string{"ops/web-scraping", "data/analysis"}},
	{"contract-risk", "Find the risks in a contract", "legal", "Report on the risky clauses in this contract.", []string{"content/structured-data", "ops/document-generate"}},
}

// TemplateTools are the MCP tools that every template brings.
var TemplateTools = []string{"create_task", "run_agent", "get_run"}

// Tool is an MCP tool that a task can name. Naming one has no effect on matching.
type Tool struct {
	Name        string `json:"name"`
	Description string `json:"description"`
}

var tools = map[string]string{
	"create_task":        "Records a task, and recommends agents.",
	"search_agents":      "Searches the public agents.",
	"get_agent":          "Shows an agent.",
	"run_agent":          "Runs an agent, and waits.",
	"start_agent_run":    "Starts a run.",
	"get_run":            "Shows a run.",
	"list_run_events":    "Lists a run's events.",
	"list_run_artifacts": "Lists what a run has produced.",
	"cancel_run":         "Cancels a run.",
}
