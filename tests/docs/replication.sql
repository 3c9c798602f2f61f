CREATE EXTENSION pg_retention CASCADE;
SELECT retention.set_subject('orders', 'user', 'user_id');
SELECT retention.set_delete_policy('orders', 'orders', clock => 'placed_at', keep => '1 year');
SELECT retention.place_hold('user', '42', reason => 'LIT-7', actor => 'legal');
