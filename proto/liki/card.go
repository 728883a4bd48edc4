package liki

import (
	"encoding/json"
	"net/http"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"patchbay/app/hosted"
	"patchbay/proto/route"
)

const a2aPath = "/a2a"

// card has a skill for each of the deployment's agents, and none of their instructions.
func (s *Server) card(c *route.Call) error {
	target, err := s.Agents.Target(c.Context(), s.AgentID)
	if err != nil {
		return err
	}
	settings, err := hosted.ReadSettings(target.ModeSettings, target.Slug)
	if err != nil {
		return err
	}
	d := settings.Deployment
	root := d.Root()
	card := &a2a.AgentCard{
		Name: root.Name, Description: root.Description, Version: root.Version, Capabilities: a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes: []string{"text/plain"}, DefaultOutputModes: []string{"text/plain"},
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(c.BaseURL()+a2aPath, a2a.TransportProtocolJSONRPC)},
	}
	if root.Schema != nil {
		card.DefaultOutputModes = append(card.DefaultOutputModes, "application/json")
	}
	if s.Token != "" {
		card.SecuritySchemes = a2a.NamedSecuritySchemes{"bearer": a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}}
		card.SecurityRequirements = a2a.SecurityRequirementsOptions{{"bearer": {}}}
	}
	for _, a := range d.Agents {
		tags := []string{"adk:llm-agent", "mode:" + a.Mode}
		if a == root {
			tags = append(tags, "entrypoint")
		}
		for _, tool := range a.Tools {
			tags = append(tags, "tool:"+tool.String())
		}
		if a.Schema != nil {
			tags = append(tags, "structured-output")
		}
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: a.Name, Name: a.Name, Description: a.Description, Tags: tags})
	}
	encoded, err := json.Marshal(card) // the library's types are made for this encoder
	if err != nil {
		return err
	}
	return c.Send(http.StatusOK, "application/json", encoded)
}
