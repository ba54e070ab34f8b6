package console

import (
	"net/http"
	"slices"
	"strings"

	"github.com/antidote-mq/antidote/policy"
	"github.com/antidote-mq/antidote/sidecar/operator"
)

type conversations struct {
	Total         int                     `json:"total"`
	Conversations []operator.Conversation `json:"conversations"` // the latest first
}

func (s *Server) conversations(r *http.Request) (conversations, error) {
	q := newQuery(r, "search")
	offset, limit := q.window()
	if q.err != nil {
		return conversations{}, q.err
	}
	all, err := s.queue(r.PathValue("queue")).conversations.get(r.Context())
	found, search := []operator.Conversation{}, strings.ToLower(q.Get("search"))
	for _, c := range slices.Backward(all) {
		if strings.Contains(strings.ToLower(c.ID), search) || strings.Contains(strings.ToLower(c.Description), search) {
			found = append(found, c)
		}
	}
	return conversations{len(found), paginate(found, offset, limit)}, err
}

// A conversation is named in the body, as its id may be any text.
type conversationRequest struct {
	ID string `json:"id"`
}

type endRequest struct {
	conversationRequest
	policy.Fault
}

func (s *Server) endConversation(a action, in endRequest) (operator.Ended, error) {
	defer s.queue(a.queue).expire()
	return a.EndConversation(a.ctx, a.queue, in.ID, in.Fault)
}

func (s *Server) reopenConversation(a action, in conversationRequest) (operator.Reopened, error) {
	defer s.queue(a.queue).conversations.expire()
	return a.ReopenConversation(a.ctx, a.queue, in.ID)
}
