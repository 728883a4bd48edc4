package hosted

import (
	"fmt"
	"strings"

	"patchbay/app/deployment"
	"patchbay/app/payload"
)

var skillTools = map[string]struct {
	description string
	parameters  []string
	call        func(skills *deployment.Skills, arguments payload.Object) (any, error)
}{
	deployment.ListSkillsTool: {"List the skills, each with what it is for.", nil, func(skills *deployment.Skills, _ payload.Object) (any, error) {
		listed := make([]deployment.Skill, len(skills.Loaded))
		for i, skill := range skills.Loaded {
			listed[i] = deployment.Skill{Name: skill.Name, Description: skill.Description}
		}
		return listed, nil
	}},
	deployment.LoadSkillTool: {"Read a skill's instructions, and list its resources.", []string{"name"}, func(skills *deployment.Skills, arguments payload.Object) (any, error) {
		return skills.Find(arguments.FirstText("name"))
	}},
	deployment.SkillResourceTool: {"Read one of a skill's resources.", []string{"skill_name", "resource_path"}, func(skills *deployment.Skills, arguments payload.Object) (any, error) {
		return skills.Resource(arguments.FirstText("skill_name"), arguments.FirstText("resource_path"))
	}},
}

func describeSkills(prompt *strings.Builder, skills *deployment.Skills) {
	fmt.Fprintf(prompt, "\n\nYou have these skills. When one fits, follow its instructions, which %s gives.", deployment.LoadSkillTool)
	for _, skill := range skills.Loaded {
		if fmt.Fprintf(prompt, "\n- %s: %s", skill.Name, skill.Description); skills.Preload == deployment.PreloadComplete {
			fmt.Fprintf(prompt, "\n\n%s\n", skill.Instructions)
		}
	}
}
