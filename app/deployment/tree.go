package deployment

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

const maxAgents = 1000

// checkTree holds the agents to one tree, and finds its root.
func (d *Deployment) checkTree() error {
	parents := map[string]string{}
	for i, a := range d.Agents {
		for _, name := range a.SubAgents {
			if err := d.checkChild(a, name, parents[name]); err != nil {
				return inAgent(i, fmt.Errorf("sub_agents: %.80q %w", name, err))
			}
			parents[name] = a.Name
		}
	}
	var roots []string
	for _, a := range d.Agents {
		if parents[a.Name] == "" {
			roots = append(roots, a.Name)
		}
	}
	if len(roots) > 1 {
		return fmt.Errorf("spec.agents: exactly one agent may have no parent, and these have none: %s", strings.Join(roots, ", "))
	}
	for i, a := range d.Agents {
		for name, steps := a.Name, 0; name != ""; name, steps = parents[name], steps+1 {
			if steps == len(d.Agents) {
				return inAgent(i, fmt.Errorf("name: %q cannot be reached from an entrypoint, as sub_agents make a cycle", a.Name))
			}
		}
	}
	d.Entrypoint = roots[0]
	if root := d.Root(); root.Mode != Chat {
		return inAgent(slices.Index(d.Agents, root), fmt.Errorf("mode must be %s, as %q is the entrypoint", Chat, root.Name))
	}
	return nil
}

func (d *Deployment) checkChild(parent *Agent, name, otherParent string) error {
	child := d.Agent(name)
	switch {
	case child == nil:
		return errors.New("is not in spec.agents")
	case child == parent:
		return errors.New("is the agent itself, which makes a cycle")
	case otherParent == parent.Name:
		return errors.New("is listed twice")
	case otherParent != "":
		return fmt.Errorf("already has the parent %q, and may have only one", otherParent)
	case child.Mode != Chat && (name == TransferTool || name == FinishTool || slices.ContainsFunc(parent.Tools, func(t Tool) bool { return t.Name == name })):
		return fmt.Errorf("is called as a tool, and %q has another tool of that name", parent.Name)
	}
	return nil
}
