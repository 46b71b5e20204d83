// Package render writes a report for a terminal or a program. Whatever the
// format, no control character of the cluster's gets through.
package render

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf16"

	"go.yaml.in/yaml/v3"

	"sexton.dev/sexton/internal/plugin/report"
)

// Format is a value of --output.
type Format string

// The formats. Wide is Text with every object's name.
const (
	Text Format = ""
	Wide Format = "wide"
	JSON Format = "json"
	YAML Format = "yaml"
)

// ForPeople reports whether the format is a tree of text.
func (f Format) ForPeople() bool { return f == Text || f == Wide }

// Options say how to write.
type Options struct {
	Format Format
	// Width is the number of columns at which text wraps. Commands never do.
	Width  int
	Colour bool
	// Now is the time to which deadlines are relative.
	Now time.Time
}

// Write writes a report.
func Write(w io.Writer, r *report.Report, options Options) error {
	if options.Format.ForPeople() {
		page := &page{Options: options}
		page.report(r)
		_, err := io.WriteString(w, page.String())
		return err
	}
	data, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	data = append(data, '\n')
	if options.Format == YAML {
		data, err = toYAML(escape(data))
		if err != nil {
			return err
		}
	}
	_, err = w.Write(escape(data))
	return err
}

// toYAML keeps the order of the fields, and the double quotes around strings, between which alone a character can
// be escaped. sigs.k8s.io/yaml would sort the fields, with the findings first, and drop the quotes.
func toYAML(data []byte) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(data, &document); err != nil {
		return nil, err
	}
	var unfold func(*yaml.Node)
	unfold = func(node *yaml.Node) {
		node.Style &^= yaml.FlowStyle
		for i, child := range node.Content {
			unfold(child)
			if isKey := node.Kind == yaml.MappingNode && i%2 == 0; isKey {
				child.Style = 0
			}
		}
	}
	unfold(&document)
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return text.Bytes(), err
}

// escape deals with what the encoders let pass and a terminal would act on, such as C1 and bidirectional controls.
func escape(data []byte) []byte {
	var escaped bytes.Buffer
	for _, r := range string(data) {
		if r == '\n' || unicode.IsPrint(r) || utf16.RuneLen(r) > 1 {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, `\u%04x`, r)
		}
	}
	return escaped.Bytes()
}

// Line makes any text one line that is safe for a terminal.
func Line(text string) string {
	var line strings.Builder
	for _, r := range text {
		switch {
		case unicode.IsPrint(r):
			line.WriteRune(r)
		case r == '\n' || r == '\t':
			line.WriteByte(' ')
		default:
			line.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return line.String()
}
