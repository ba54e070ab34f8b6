// A queue's ended conversations.
import { endConversation, reopenConversation } from '../actions.js';
import { get, path } from '../api.js';
import { h } from '../dom.js';
import { ago } from '../format.js';
import { action, currentPage, empty, pager, searchBox, table } from '../parts.js';
import { loadQueue, queueFrame } from '../queue.js';
import { links } from '../router.js';

const columns = (queue) => [
  ['Conversation', (c) => [
    h('a.name', { href: links.letters(queue, { search: c.id }), title: 'Its dead letters' }, c.id),
    c.description && h('p.clamp.small', c.description),
    h('p.faint.small', `By ${c.actor}`),
  ], 'lead'],
  ['Code', (c) => c.code, 'number'],
  ['Ended', (c) => ago(c.ended_at), 'when'],
  ['Forgotten', (c) => ago(c.expires_at), 'when'],
  ['', (c) => action('Reopen', () => reopenConversation(queue, c.id)), 'end'],
];

export const conversations = {
  async load({ queue, query: { search } }) {
    const [frame, found] = await Promise.all([loadQueue(queue), get(path`/queues/${queue}/conversations`, { search, ...currentPage() })]);
    return { ...frame, found };
  },

  title: (_, { queue }) => `Conversations of ${queue}`,

  view(data, route) {
    const { queue, query: { search } } = route;
    const { total, conversations: ended } = data.found;
    const none = search
      ? empty('Nothing matches', 'A search looks in ids and descriptions.')
      : empty('No conversation has been ended', 'Messages that share the value of conversation_header are a conversation. Ending one sets the rest of its messages aside, and tells the sender.');
    return queueFrame(data, route,
      h('.toolbar', (total > 0 || search) && searchBox('Search conversations'), action('End a conversation', () => endConversation(queue))),
      h('.card', total ? table('conversations', columns(queue), ended, (c) => c.id) : none),
      pager(total));
  },
};
