package demo

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/nats-io/nats.go"
	natsjs "github.com/nats-io/nats.go/jetstream"

	"github.com/antidote-mq/antidote/internal/wait"
	"github.com/antidote-mq/antidote/policy"
)

const (
	orderHeader = "Order-Id"
	// The shop opens with a rush, and keeps only so much however long it stays open.
	rush, keptSales = 600, 10_000
	// outage is how long after a sale its payment gateway is down, if it is.
	outage = 15 * time.Second
)

// sale is a message to each of the shop's departments.
type sale struct {
	Order    string    `json:"order"`
	Customer int       `json:"customer,omitzero"`
	Cents    int       `json:"cents"`
	Currency string    `json:"currency"`
	Gateway  string    `json:"gateway"`
	Address  address   `json:"address"`
	PlacedAt time.Time `json:"placed_at"`
}

type address struct {
	City     string `json:"city"`
	Postcode string `json:"postcode"`
}

// department is a queue beside the story's, with an app that can be satisfied:
// each failure ends with time, or with an edit.
type department struct {
	stream, consumer, subject string
	adjust                    func(*policy.Config)
	handle                    func(sale) (status int, text string)
}

func (d department) queue() string { return d.stream + "." + d.consumer }

func (d department) streamConfig() natsjs.StreamConfig {
	return natsjs.StreamConfig{Name: d.stream, Subjects: []string{d.subject}, MaxMsgs: keptSales}
}

var (
	payments = department{"PAYMENTS", "capture", "payments.due", func(*policy.Config) {}, func(s sale) (int, string) {
		switch {
		case s.Gateway == "paynow" && time.Since(s.PlacedAt) < outage:
			return http.StatusGatewayTimeout, fmt.Sprintf("gateway paynow gave no answer for %s in 3000 ms", s.Order)
		case s.Currency != "EUR":
			return http.StatusInternalServerError, fmt.Sprintf("unknown currency %q; want an ISO code", s.Currency)
		case s.Customer == 0:
			return http.StatusUnprocessableEntity, fmt.Sprintf("%s has no customer", s.Order)
		case s.Cents <= 0:
			return http.StatusUnprocessableEntity, fmt.Sprintf("cannot capture %d cents", s.Cents)
		}
		return http.StatusOK, ""
	}}
	shipping = department{"SHIPPING", "labels", "shipping.due", func(p *policy.Config) {
		p.Handling, p.ConversationHeader = policy.HandlingFault, orderHeader
	}, func(s sale) (int, string) {
		if s.Address.Postcode == "" {
			return http.StatusInternalServerError, "the carrier refused the label: a postcode is required"
		}
		return http.StatusOK, ""
	}}
	receipts = department{"EMAILS", "receipts", "emails.receipt", func(*policy.Config) {}, func(sale) (int, string) { return http.StatusOK, "" }}

	departments = []department{payments, shipping, receipts}
)

func (d department) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var s sale
	if err := json.NewDecoder(r.Body).Decode(&s); err != nil {
		http.Error(w, "that is not a sale", http.StatusUnprocessableEntity)
	} else if status, text := d.handle(s); status != http.StatusOK {
		http.Error(w, text, status)
	}
}

// openDepartments starts each department's app, and one sidecar for them all.
func (s *stage) openDepartments(ctx context.Context) error {
	c := &s.operator.Config
	c.Queues, c.Storage.DeadLetterTTL = nil, time.Hour
	for _, d := range departments {
		if err := s.createQueue(ctx, d.streamConfig(), d.consumer); err != nil {
			return err
		}
		url, err := s.serve(d)
		if err != nil {
			return err
		}
		p := s.policy
		p.CycleDelays = []time.Duration{time.Second, 3 * time.Second}
		d.adjust(&p)
		c.Queues = append(c.Queues, pushedQueue(d.queue(), p, url))
	}
	return s.startSidecar()
}

// makeSales publishes each sale to every department, until ctx ends.
func makeSales(ctx context.Context, shop natsjs.JetStream) error {
	chance := rand.New(rand.NewPCG(1, 1))
	for n := 1; ctx.Err() == nil; n++ {
		s := newSale(n, chance)
		body, _ := json.Marshal(s) // it holds only text, numbers and a recent time
		for _, d := range departments {
			header := nats.Header{orderHeader: {s.Order}, "Content-Type": {"application/json"}, "Tenant": {[]string{"north", "north", "south"}[n%3]}}
			_, err := shop.PublishMsg(ctx, &nats.Msg{Subject: d.subject, Header: header, Data: body}, natsjs.WithMsgID(fmt.Sprintf("%s-%d", d.consumer, 48200+n)))
			if err != nil && ctx.Err() == nil {
				return fmt.Errorf("making a sale: %w", err)
			}
		}
		pause := time.Second
		if n < rush {
			pause = time.Duration(n) * pause / (10 * rush)
		}
		wait.Sleep(ctx, pause)
	}
	return nil
}

func newSale(n int, chance *rand.Rand) sale {
	s := sale{
		Order: fmt.Sprintf("order-%d", 48200+n), Customer: 1000 + chance.IntN(9000), Cents: 499 + 100*chance.IntN(200),
		Currency: "EUR", Gateway: "cardline", Address: address{"Utrecht", "3511 AB"}, PlacedAt: time.Now().UTC().Truncate(time.Second),
	}
	switch roll := chance.IntN(100); {
	case n == 7:
		s.Address.Postcode = ""
	case n > rush/2 && n < 3*rush/4 && roll < 45:
		s.Gateway = "paynow"
	case roll >= 95:
		s.Currency = "EURO"
	case roll >= 93:
		s.Customer = 0
	case roll >= 92:
		s.Cents = -s.Cents
	}
	return s
}
