package history

import "slices"

// Trend compares the second quarter of a series with its last. The first is left
// for warming up, and medians leave out what a fault adds for a moment.
type Trend struct{ Early, Late float64 }

// TrendOf needs at least four samples.
func TrendOf(samples []float64) Trend {
	median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[len(part)/2] }
	quarter := len(samples) / 4
	return Trend{median(samples[quarter : 2*quarter]), median(samples[len(samples)-quarter:])}
}

// Flat reports whether the series grew by at most a tenth and the slack.
func (t Trend) Flat(slack float64) bool { return t.Late <= 1.1*t.Early+slack }
