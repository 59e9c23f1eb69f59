package report

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-analyze/charts"
)

// Bar is one line of a chart.
type Bar struct {
	Label string
	Value float64
}

// Chart writes img/name.svg in the docs, with the bars from the top down.
func (o Output) Chart(name, title string, show func(float64) string, bars []Bar) error {
	if o.Docs == "" || len(bars) == 0 {
		return nil
	}
	var labels []string
	var values []float64
	for _, bar := range slices.Backward(bars) {
		// The chart is laid out for one font, and a browser's may be wider.
		room := strings.Repeat(" ", len(bar.Label)/2)
		labels, values = append(labels, bar.Label+room), append(values, bar.Value)
	}
	option := charts.NewBarChartOptionWithData([][]float64{values})
	option.Horizontal, option.Title.Text, option.CategoryAxis.Labels = true, title, labels
	option.SeriesList[0].Label = charts.SeriesLabel{Show: new(true), ValueFormatter: show}
	option.ValueAxis = []charts.ValueAxisOption{{Show: new(false), Min: new(0.0), Max: new(1.15 * slices.Max(values))}}
	painter := charts.NewPainter(charts.PainterOptions{OutputFormat: charts.ChartOutputSVG, Width: 1000, Height: 80 + 30*len(bars)})
	if err := painter.BarChart(option); err != nil {
		return err
	}
	svg, err := painter.Bytes()
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(o.Docs, "img", name+".svg"), svg, 0o600)
}
