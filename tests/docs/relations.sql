CREATE TABLE orders (id bigint PRIMARY KEY);
CREATE TABLE order_lines (order_id bigint REFERENCES orders);
CREATE TABLE users (id bigint PRIMARY KEY);
CREATE TABLE mails (sender bigint REFERENCES users, reader bigint REFERENCES users);
CREATE TABLE events (id bigint PRIMARY KEY);
CREATE TABLE event_bodies (event_id bigint);
