package rigtest

import "fmt"

// Cat is the run of an agent whose output is its input.
const Cat = "run: {command: [cat]}"

// Agent returns the manifest of a type that takes any object, with more lines such as Cat. With no
// run among them, a gateway sends the type's tasks to the cloud.
func Agent(agentType string, lines ...string) Files {
	manifest := fmt.Sprintf("agent_type: %s\ninput_schema: {type: object}\n", agentType)
	for _, line := range lines {
		manifest += line + "\n"
	}
	return Files{"agents/" + agentType + ".yaml": manifest}
}
