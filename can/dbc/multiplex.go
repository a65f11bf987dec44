package dbc

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// multiplexerValues reads: SG_MUL_VAL_ id signal multiplexer low-high, …
func (p *parser) multiplexerValues(line int, f *fields) {
	m, signals := p.signalsNamed(f)
	if f.err != nil {
		return
	}
	name := f.word("a multiplexer's name")
	spans := readSpans(f)
	if f.err == nil && len(m.byName[name]) != 1 {
		f.err = fmt.Errorf("message %.80s has no single signal %.80s to be its multiplexer", m.Name, name)
	}
	for _, s := range signals {
		if f.err != nil {
			p.leaveOut(s, line, f.err)
			continue
		}
		parent := m.byName[name][0]
		switch {
		case s.parent != nil && s.parent != parent:
			p.leaveOut(s, line, fmt.Errorf("it has two multiplexers, %.80s and %.80s", s.parent.Name, name))
		case len(signals) > 1: // only their own marks tell namesakes apart
		case s.parent == nil:
			s.selectedBy = spans
		default:
			s.selectedBy = append(s.selectedBy, spans...)
		}
		s.parent, s.multiplexed = parent, true
	}
	if f.err != nil {
		f.err = errReported
	}
}

func readSpans(f *fields) []span {
	const want = "a range such as 1-3"
	var spans []span
	for f.err == nil && (spans == nil || f.more()) {
		text := f.joined(want)
		from, to, isRange := strings.Cut(text, "-")
		if !isRange {
			to = from
		}
		low, lowErr := parseUnsigned(from)
		high, highErr := parseUnsigned(to)
		if lowErr != nil || highErr != nil || low > high {
			f.fail(want, token{kind: tokenWord, text: text})
		}
		spans = append(spans, span{low, high})
		f.skip(",")
	}
	return spans
}

// linkMultiplexers gives each multiplexed signal its multiplexer. A signal for which that fails is
// left out: decoded regardless, it would show another signal's bits.
func (p *parser) linkMultiplexers(m *messageDraft) {
	var tops []*signalDraft
	hasChildren := map[*signalDraft]bool{}
	for _, s := range m.signals {
		hasChildren[s.parent] = true
		replaced := s.leftOut && !slices.Contains(m.byName[s.Name], s)
		if s.isMultiplexer && !s.multiplexed && !replaced {
			tops = append(tops, s)
		}
	}
	// A nested multiplexer that no SG_MUL_VAL_ gives a signal could own any of the unassigned ones.
	rivals := slices.DeleteFunc(slices.Clone(m.signals), func(s *signalDraft) bool {
		return !s.isMultiplexer || !s.multiplexed || hasChildren[s]
	})
	for _, s := range m.signals {
		switch {
		case !s.multiplexed || s.parent != nil:
		case len(tops) == 1 && (len(rivals) == 0 || len(rivals) == 1 && rivals[0] == s):
			s.parent = tops[0]
		case len(tops) == 0:
			p.leaveOut(s, s.line, fmt.Errorf("it is multiplexed, but message %.80s has no multiplexer (M)", m.Name))
		default:
			p.leaveOut(s, s.line, fmt.Errorf("message %.80s has several multiplexers, and no SG_MUL_VAL_ says which is its own", m.Name))
		}
	}
	for _, s := range m.signals {
		if err := s.checkAncestors(); err != nil {
			p.leaveOut(s, s.line, err)
		} else if s.parent != nil {
			s.multiplexer = s.parent.Signal
		}
	}
}

func (s *signalDraft) checkAncestors() error {
	depth := 0
	for above := s.parent; above != nil; above = above.parent {
		depth++
		switch {
		case above == s:
			return errors.New("its multiplexers form a loop")
		case above.leftOut:
			return fmt.Errorf("its multiplexer %.80s is left out", above.Name)
		case depth > maxNesting:
			return fmt.Errorf("its multiplexers are nested more than %d deep", maxNesting)
		}
	}
	return nil
}
