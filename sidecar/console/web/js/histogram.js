// When dead letters died.
import { h } from './dom.js';
import { clock, count, duration, number } from './format.js';

// A short history is drawn at the right of so many slots, so that its bars stay slim.
const SLOTS = 24;

const padded = (counts) => [...Array(Math.max(SLOTS - counts.length, 0)).fill(0), ...counts];

/** A group's deaths, on the same span as the histogram above it. */
export function sparkline(counts) {
  const most = Math.max(...counts, 1);
  return h('.bars.spark', { 'aria-hidden': 'true' }, padded(counts).map((n) => h(`span.${n ? 'some' : ''}`, { share: n / most })));
}

/** Each bar is a link to linkTo({since, until}). */
export function histogram({ start, bucket_seconds: seconds, counts }, linkTo) {
  if (!counts.length) return null;
  const bars = padded(counts);
  const most = Math.max(...bars);
  const edge = (i) => new Date(Date.parse(start) + (i - bars.length + counts.length) * seconds * 1000).toISOString();
  const bar = (n, i) => (n
    ? h('a.some', { share: n / most, href: linkTo({ since: edge(i), until: edge(i + 1) }), tabindex: -1, title: `${clock(edge(i))}: ${count(n, 'dead letter')}` })
    : h('span', { share: 0 }));
  return h('figure.histogram',
    h('figcaption', h('span', 'When they died'), h('span', `at most ${number(most)} in ${duration(seconds * 1000)}`)),
    h('.bars', { 'aria-hidden': 'true' }, bars.map(bar)),
    h('.axis', [0, bars.length / 2, bars.length].map((i) => h('span', clock(edge(i))))));
}
