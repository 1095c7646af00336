package dag

// Work is what blocks cost an upstream, in blocks of the usual size. A smaller
// block counts as one, since it takes a request all the same.
type Work float64

const usualBlock = 256 << 10

// WorkOf returns the work of so many blocks that hold so many bytes in all.
func WorkOf(blocks int, bytes int64) Work {
	return max(Work(blocks), Work(bytes)/usualBlock)
}

// work estimates what lies below v by the sizes that its links declare. It
// leaves out what is on its way already, in the bundle that brought v.
func (w *walk) work(v *Visit) Work {
	links, x := v.end-v.next, v.Node.links
	if w.plan.lists(v.Node) || v.Node.Kind == Document { // no size tells of these
		if v.via != nil {
			return 0
		}
		return Work(links)
	}
	from, to := max(x.offsets[v.next], v.from), min(x.offsets[v.end], v.to)
	if v.via == nil {
		return WorkOf(links, to-from)
	}
	return WorkOf(0, max(to-max(from, v.reach), 0))
}
