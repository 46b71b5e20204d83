// Command readme writes the table of values in a chart's README.md from the comments in its values.yaml.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// heading begins the table, which runs to the end of the README.
const heading = "| Value | Default | Meaning |\n|---|---|---|\n"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: readme CHART")
	}
	chart := os.Args[1]
	text, err := readme(chart)
	if err != nil {
		log.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(chart, "README.md"), []byte(text), 0o644); err != nil {
		log.Fatal(err)
	}
}

// readme is a chart's README with a current table.
func readme(chart string) (string, error) {
	values, err := os.ReadFile(filepath.Join(chart, "values.yaml"))
	if err != nil {
		return "", err
	}
	old, err := os.ReadFile(filepath.Join(chart, "README.md"))
	if err != nil {
		return "", err
	}
	prose, _, _ := strings.Cut(string(old), heading)
	rows, err := table(values)
	return prose + heading + rows, err
}

func table(values []byte) (string, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(values, &document); err != nil || len(document.Content) == 0 {
		return "", errors.Join(errors.New("values.yaml holds no values"), err)
	}
	var rows strings.Builder
	err := describe(&rows, "", document.Content[0])
	return rows.String(), err
}

// describe gives a row to each key that has a comment, and looks inside those that have none.
func describe(rows *strings.Builder, prefix string, mapping *yaml.Node) (err error) {
	for i := 0; i < len(mapping.Content); i += 2 {
		key, value := mapping.Content[i], mapping.Content[i+1]
		path := prefix + key.Value
		switch meaning := description(key.HeadComment); {
		case meaning != "":
			shown, failure := defaultOf(value)
			err = errors.Join(err, failure)
			fmt.Fprintf(rows, "| `%s` | %s | %s |\n", path, shown, meaning)
		case value.Kind == yaml.MappingNode && len(value.Content) > 0:
			err = errors.Join(err, describe(rows, path+".", value))
		default:
			err = errors.Join(err, fmt.Errorf("values.yaml:%d: describe %s in a comment above it", key.Line, path))
		}
	}
	return err
}

// description is a comment without its examples, which are indented.
func description(comment string) string {
	var words []string
	for line := range strings.Lines(comment) {
		if !strings.HasPrefix(line, "#  ") {
			words = append(words, strings.Fields(strings.TrimPrefix(line, "#"))...)
		}
	}
	return strings.ReplaceAll(strings.Join(words, " "), "|", `\|`)
}

func defaultOf(node *yaml.Node) (string, error) {
	if node.Value != "" {
		return "`" + node.Value + "`", nil
	}
	if len(node.Content) == 0 {
		return "", nil
	}
	var value any // Whatever YAML can hold.
	if err := node.Decode(&value); err != nil {
		return "", err
	}
	text, err := json.Marshal(value)
	return "`" + strings.NewReplacer(`":`, `": `, `,"`, `, "`).Replace(string(text)) + "`", err
}
