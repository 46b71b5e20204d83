package chart

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// manual has the text of each page, by its path.
func manual(t *testing.T) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, path := range []string{"README.md", "CHANGELOG.md", "CONTRIBUTING.md", "charts/sexton/README.md", "docs"} {
		must(t, filepath.WalkDir("../../"+path, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && !entry.IsDir() {
				pages[path] = read(t, path)
			}
			return err
		}))
	}
	return pages
}

func TestEveryLinkOfTheManualLeadsSomewhere(t *testing.T) {
	t.Parallel()
	link := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	pages := manual(t)
	for path, text := range pages {
		for _, match := range link.FindAllStringSubmatch(text, -1) {
			target, anchor := path, match[2]
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(path), match[1])
			}
			if _, err := os.Stat(target); err != nil || anchor != "" && !hasHeading(pages[target], anchor) {
				t.Errorf("%s: nothing is at %s#%s", path, target, anchor)
			}
		}
	}
}

func hasHeading(page, anchor string) bool {
	punctuation := regexp.MustCompile(`[^a-z0-9 -]`)
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		if strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-") == anchor {
			return true
		}
	}
	return false
}

func TestEveryMarkInTheManualOutlastsFlux(t *testing.T) {
	t.Parallel()
	for path, text := range manual(t) {
		for _, command := range regexp.MustCompile(`kubectl (annotate|label) .*`).FindAllString(text, -1) {
			if !strings.Contains(command, "--field-manager=sexton") {
				t.Errorf("%s: this lacks the field manager: %s", path, command)
			}
		}
	}
}

func TestImageTagIsTheChartsVersionUnlessATagOrDigestIsSet(t *testing.T) {
	t.Parallel()
	version := regexp.MustCompile(`(?m)^version: (.*)`).FindStringSubmatch(read(t, chartDir+"/Chart.yaml"))[1]
	digest := "sha256:" + strings.Repeat("0", 64)
	for values, want := range map[string]string{
		"image.tag=,image.digest=": "sexton:" + version,
		"image.tag=dev":            "sexton:dev",
		"image.digest=" + digest:   "sexton@" + digest,
	} {
		text, err := helm(t, "", "template", chartDir, "--set", "image.repository=sexton,"+values)
		must(t, err)
		if !regexp.MustCompile(`image: "?` + regexp.QuoteMeta(want) + `"?\n`).MatchString(text) {
			t.Errorf("with %s, the image is not %s", values, want)
		}
	}
}
