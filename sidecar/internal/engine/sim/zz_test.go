package sim

import (
	"fmt"
	"regexp"
	"testing"
)

func TestSurvey(t *testing.T) {
	re := regexp.MustCompile(`[0-9.]+|good|flaky|failing|poison|ending|refused|killer|slow|longheld`)
	g := map[string][]uint64{}
	for s := *firstSeed; s < *firstSeed+*seeds; s++ {
		func() {
			defer func() {
				if r := recover(); r != nil {
					k := fmt.Sprint("panic ", r)
					g[k] = append(g[k], s)
				}
			}()
			if v := Run(s, false).Violation; v != "" {
				k := re.ReplaceAllString(v, "")
				g[k] = append(g[k], s)
			}
		}()
	}
	for k, v := range g {
		fmt.Println(len(v), k, v[:min(len(v), 6)])
	}
}
func TestOne(t *testing.T) { fmt.Println(Run(*firstSeed, true).Transcript) }
