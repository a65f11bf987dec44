// Package geofence says whether a position lies in an area: a circle, or the polygons of a
// GeoJSON file.
package geofence

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

// Area is a part of the earth's surface.
type Area interface {
	Contains(lat, lon float64) bool
}

func checkPosition(lat, lon float64) error {
	if math.Abs(lat) > 90 || math.Abs(lon) > 180 {
		return fmt.Errorf("latitude %v, longitude %v is not on the earth", lat, lon)
	}
	return nil
}

type circle struct{ lat, lon, radius float64 }

// Circle returns the area within radius metres of a centre.
func Circle(lat, lon, radius float64) (Area, error) {
	if radius <= 0 {
		return nil, errors.New("the radius must be more than 0")
	}
	return circle{lat, lon, radius}, checkPosition(lat, lon)
}

// Contains measures along a great circle of the mean sphere, which is within 0.6% of WGS 84.
func (c circle) Contains(lat, lon float64) bool {
	const earthRadius, radians = 6371008.8, math.Pi / 180
	north, east := math.Sin((lat-c.lat)*radians/2), math.Sin((lon-c.lon)*radians/2)
	h := north*north + math.Cos(lat*radians)*math.Cos(c.lat*radians)*east*east
	return 2*earthRadius*math.Asin(math.Sqrt(min(h, 1))) <= c.radius
}

type point struct{ lon, lat float64 }

// polygon is an outline followed by its holes. Edges are straight in latitude and longitude.
type polygon [][]point

type polygons []polygon

func (ps polygons) Contains(lat, lon float64) bool {
	// A ring across the antimeridian runs on past 180 degrees one way or the other.
	encloses := func(ring []point) bool {
		return inside(ring, point{lon, lat}) || inside(ring, point{lon + 360, lat}) || inside(ring, point{lon - 360, lat})
	}
	return slices.ContainsFunc(ps, func(p polygon) bool {
		return encloses(p[0]) && !slices.ContainsFunc(p[1:], encloses)
	})
}

// inside counts the edges that a ray due east of p crosses.
func inside(ring []point, p point) bool {
	in, a := false, ring[len(ring)-1]
	for _, b := range ring {
		if (a.lat > p.lat) != (b.lat > p.lat) && p.lon < a.lon+(p.lat-a.lat)/(b.lat-a.lat)*(b.lon-a.lon) {
			in = !in
		}
		a = b
	}
	return in
}
