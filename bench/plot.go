package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"os"
	"path/filepath"
)

type point struct{ x, y float64 }

// A series is one line. A point whose y is NaN is a gap.
type series struct {
	name   string
	points []point
	dashed bool
}

type panel struct {
	title  string
	series []series
	marks  bool // a dot at each point
}

// A chart is panels above one another that share an x axis from zero.
type chart struct {
	xTitle string
	xTicks []float64
	height float64 // of a panel
	panels []panel
}

const (
	plotLeft, plotWidth, legendWidth = 50.0, 540.0, 200.0
	panelGap                         = 55.0
	// The ink and the colours are mid tones, to show on white and dark pages.
	ink = "#7d8590"
)

var colours = []string{"#2f81f7", "#d97706", "#1a9e77", "#bf5af2", "#e5534b"}

// plot draws a chart, if plots were asked for.
func (s *scene) plot(name string, c chart) {
	if s.options.plots != "" && s.ctx.Err() == nil {
		check(os.WriteFile(filepath.Join(s.options.plots, name+".svg"), c.svg(), 0o644))
	}
}

type canvas struct{ bytes.Buffer }

func (c *canvas) text(x, y float64, anchor, colour, text string) {
	fmt.Fprintf(c, `<text x="%.0f" y="%.0f" text-anchor="%s" fill="%s">%s</text>`+"\n", x, y, anchor, colour, html.EscapeString(text))
}

func (c chart) svg() []byte {
	var out canvas
	width, height := plotLeft+plotWidth+legendWidth, float64(len(c.panels))*(c.height+panelGap)+25
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" width="%.0f" viewBox="0 0 %.0[1]f %.0f" font-family="sans-serif" font-size="13">`+"\n", width, height)
	for i, p := range c.panels {
		c.draw(&out, p, 30+float64(i)*(c.height+panelGap))
	}
	out.text(plotLeft+plotWidth/2, height-8, "middle", ink, c.xTitle)
	out.WriteString("</svg>\n")
	return out.Bytes()
}

func (c chart) draw(out *canvas, p panel, top float64) {
	step, steps := p.scale()
	place := func(at point) point {
		return point{plotLeft + at.x/c.xTicks[len(c.xTicks)-1]*plotWidth, top + c.height*(1-at.y/(step*steps))}
	}
	out.text(plotLeft, top-12, "start", ink, p.title)
	for i := range int(steps) + 1 {
		y := place(point{0, float64(i) * step}).y
		fmt.Fprintf(out, `<path d="M%.0f %.1fh%.0f" stroke="%s" opacity=".3"/>`+"\n", plotLeft, y, plotWidth, ink)
		out.text(plotLeft-8, y+4, "end", ink, number(float64(i)*step, ""))
	}
	for _, x := range c.xTicks {
		out.text(place(point{x, 0}).x, top+c.height+17, "middle", ink, number(x, ""))
	}
	legend := top + 10
	for i, l := range p.series {
		if len(l.points) == 0 {
			continue
		}
		colour, dashes := colours[i%len(colours)], "none"
		if l.dashed {
			colour, dashes = ink, "5 4"
		}
		path, move := "", "M"
		for _, at := range l.points {
			if math.IsNaN(at.y) || at.x > c.xTicks[len(c.xTicks)-1] {
				move = "M"
				continue
			}
			at = place(at)
			path, move = path+fmt.Sprintf("%s%.1f %.1f", move, at.x, at.y), "L"
			if p.marks {
				fmt.Fprintf(out, `<circle cx="%.1f" cy="%.1f" r="3.5" fill="%s"/>`+"\n", at.x, at.y, colour)
			}
		}
		fmt.Fprintf(out, `<path d="%sM%.0f %.0fh16" fill="none" stroke="%s" stroke-width="2" stroke-dasharray="%s"/>`+"\n",
			path, plotLeft+plotWidth+14, legend-4, colour, dashes)
		out.text(plotLeft+plotWidth+36, legend, "start", colour, l.name)
		legend += 20
	}
}

// scale returns a round step, and how many of them, at most five, cover the panel.
func (p panel) scale() (step, steps float64) {
	highest := 1.0
	for _, l := range p.series {
		for _, at := range l.points {
			if at.y > highest {
				highest = at.y
			}
		}
	}
	for power := 1.0; ; power *= 10 {
		for _, step := range []float64{power, 2 * power, 5 * power} {
			if 5*step >= highest {
				return step, math.Ceil(highest / step)
			}
		}
	}
}
